"""Scripts that hand one call of the target to a function of `shows`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..primitives import unfold
from ..primitives.probing import precise, probe_inputs
from ..primitives.violation import Violation
from ..subject import Refused, Subject
from ..subject.nested import leaves
from .candidate import Candidate
from .listing import Code, Reference, Step, joined, listing
from .preamble import Preamble
from .recipes import RECIPES, Scene, Show
from .rerun import Rerun, TapedCall, Test
from .shows.training import loss_is_shifted
from .shows.watch import watch
from .values import Values

FIRST_CALL_AREAS = ("grad", "norm", "position")  # their checks go on to alter the inputs or the weights


def from_recipe(
    check_id: str, subject: Subject, test: Test, part: Subject, violation: Violation
) -> Iterator[Candidate]:
    """One candidate for each function that the check's recipe offers, on a call that `test` makes of `subject`."""
    if check_id not in RECIPES:
        return
    rerun = Rerun(subject, test)
    if not rerun.calls:
        rerun = Rerun(subject, one_plain_call)
    taped = _telling_call(check_id, rerun.calls)
    raises = isinstance(violation.__cause__, RuntimeError | Refused) or "no gradient at all" in violation.seen
    for show in RECIPES[check_id](Scene(taped.call, part, violation)):
        preamble = Preamble()
        yield Candidate(preamble, _body(show, taped, rerun.values, preamble), raises=raises)


def one_plain_call(subject: Subject) -> None:
    """Stands in for a check that makes no call which a script could repeat."""
    subject = precise(subject)
    subject(probe_inputs(subject, cross=True))


def _telling_call(check_id: str, calls: list[TapedCall]) -> TapedCall:
    """The call on which the fault is likeliest to show. Mostly that is the last, after which the check gave up."""
    labelled = [taped for taped in calls if taped.call.inputs.labels is not None]
    if labelled:
        return labelled[0]
    return calls[0] if check_id.startswith(FIRST_CALL_AREAS) else calls[-1]


def _body(show: Show, taped: TapedCall, values: Values, preamble: Preamble) -> str:
    statements = [_run_function(taped)]
    name = preamble.refer(show.func)
    if "FUSED" in preamble.definitions and _runs_fused_attention(taped):
        statements.append([f"FUSED.update({preamble.copy(unfold.__name__, 'UNFOLDED')})"])
    keywords = {keyword: _argument(value, values) for keyword, value in show.keywords.items()}
    if show.func is loss_is_shifted:
        keywords["loss"] = _loss_function(taped)
    call: Code = [f"return {name}(\n    ", taped.model, ",\n    run,"]
    for keyword, code in keywords.items():
        call += [f"\n    {keyword}=", *code, ","]
    statements.append([*call, "\n)"])
    return listing([Step(code, void=True) for code in statements], preamble)


def _run_function(taped: TapedCall) -> Code:
    """Define `run`, which makes the call, and takes any argument in place of the recorded one."""
    parameters = joined([f"{name}=", *code] for name, code in taped.arguments.items())
    call = taped.written({name: [name] for name in taped.arguments})
    output = next((path for path, result in _float_results(taped) if result.ndim), "")
    return ["def run(", *parameters, "):\n    return ", *call, output]


def _loss_function(taped: TapedCall) -> Code:
    """A lambda from labels to the loss."""
    labels = taped.call.subject.convention.roles["labels"]
    loss = next(path for path, result in _float_results(taped) if result.numel() == 1)
    return [f"lambda {labels}: ", *taped.written({**taped.arguments, labels: [labels]}), loss]


def _float_results(taped: TapedCall) -> Iterator[tuple[str, Tensor]]:
    """Each float tensor that the call returned, with the subscripts that reach it."""
    for path, leaf in leaves(taped.call.raw):
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            yield path, leaf


def _argument(value: Any, values: Values) -> Code:
    """A named tuple is written with its field names."""
    if hasattr(value, "_asdict"):
        return [Reference(type(value)), *values.arguments((), value._asdict())]
    return values.code(value)


def _runs_fused_attention(taped: TapedCall) -> bool:
    subject = replace(taped.call.subject.fresh(), contexts=())
    steps = watch(subject.obj, lambda: subject.run(taped.call.inputs).raw)
    return any(f"{function.__name__} 0" in step for function in unfold.UNFOLDED for step in steps)
