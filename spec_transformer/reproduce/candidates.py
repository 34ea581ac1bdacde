"""The ways to show a failure in a script, best first."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..checks import Check
from ..checks.needs import is_plain_function
from ..checks.oracle import oracle
from ..data.case import Case
from ..primitives import unfold
from ..primitives.dependence import influence, positions
from ..primitives.probing import precise, probe_inputs
from ..primitives.trace import Replayed
from ..primitives.violation import Violation
from ..subject import Inputs, Refused, Subject
from ..subject.convention import leaves
from ..subject.modules import duplicate
from ..subject.subject import Call
from .listing import Code, Step, joined, listing
from .recipes import RECIPES, Show, wrong_pair
from .rerun import Rerun, Taped
from .scene import Scene
from .shows import training, watch
from .source import Preamble

Test = Callable[[Subject], object]
_BY_REFERENCE = ("attention.scale", "attention.reaches-all", "numerics.precision")  # shown by a wrong output


@dataclass
class Candidate:
    preamble: Preamble
    body: str  # of the script's `main`, which returns what is wrong, or None
    message: str = ""  # what it must return, where that is known
    raises: bool = False  # the fault is an exception of the target's

    def text(self, build: str, imports: str = "") -> str:
        main = f"@torch.no_grad()\ndef main():\n{textwrap.indent(self.body, '    ')}"
        head = "\n\n".join(
            filter(None, [self.preamble.import_lines(), "\n".join([imports, *sorted(self.preamble.foreign)]).strip()])
        )
        return "\n\n\n".join([head, build, main, *self.preamble.definitions.values()])

    def shows_fault(self, subject: Subject) -> bool:
        scope: dict[str, Any] = {"build": lambda: duplicate(subject.fresh().obj, share_weights=False)}
        try:
            exec(self.text(""), scope)
            torch.manual_seed(0)
            message = scope["main"]()
        except Exception as error:
            return self.raises and not isinstance(error, NameError | SyntaxError)
        return bool(message) and self.message in ("", message)


def candidates(whole: Subject, check: Check, subject: Subject, case: Case, violation: Violation) -> Iterator[Candidate]:
    """The check's own comparison where it is one of outputs, a recipe where it is not, and then a restatement."""
    own: Test = partial(check, case=case)
    replayed = isinstance(subject.obj, Replayed)
    ways = [
        partial(_from_recipe, check.id, whole if replayed else subject, _probe if replayed else own, subject, violation)
    ]
    if not (check.structural or replayed):
        fitted = check.id in ("norm.statistics", "position.sinusoid")  # their formulas are fitted to the faulty output
        ways.insert(fitted, partial(_from_comparison, subject, own))
    if is_plain_function(subject) and check.id in _BY_REFERENCE:
        ways.insert(1, partial(_from_comparison, subject, partial(_against_reference, own=own)))
    if check.id == "mask.window":
        ways.append(partial(_from_comparison, subject, partial(_one_pair, own=own, violation=violation)))
    for way in ways:
        with suppress(Exception):  # a script is an extra: failing to write one must not cost the verdict
            yield from way()


def _probe(subject: Subject) -> None:
    precise(subject)(probe_inputs(precise(subject), cross=True))


def _first_inputs(subject: Subject, own: Test) -> Inputs:
    seen: list[Inputs] = []

    def note(call: Call) -> nullcontext[None]:
        seen.append(call.inputs)
        return nullcontext()

    with suppress(Violation):
        own(subject.under(note))
    return seen[0]


def _against_reference(subject: Subject, own: Test) -> None:
    inputs = _first_inputs(subject, own)
    oracle(subject, inputs).expect(subject, subject(inputs))


def _one_pair(subject: Subject, own: Test, violation: Violation) -> None:
    inputs = _first_inputs(subject, own)
    query, key, due = wrong_pair(violation) or (0, 0, True)
    moved = influence(subject, inputs, positions(inputs) == key, "a key")
    (moved.expect_moved if due else moved.expect_still)(positions(inputs) == query)


def _from_comparison(subject: Subject, test: Test) -> Iterator[Candidate]:
    """The two numbers that were compared, first without the calls that seem to play no part."""
    rerun = Rerun(subject, Preamble(), test)
    found, tape = rerun.violation, rerun.tape
    if found and isinstance(found.__cause__, Refused):
        yield Candidate(tape.preamble, listing(rerun.history(rerun.calls[-1].step.index)), raises=True)
    if found is None or found.numbers is None:
        return
    seen, due, limit = found.numbers
    compared = [Step(tape.code(value), name) for name, value in (("seen", seen), ("due", due))]
    if not any(operand.live for step in compared for operand in step.operands):
        return
    right, more = (">", "more") if found.must_differ else ("<=", "no more")
    message = f"Got {{seen:.4g}} and {{due:.4g}}. They must differ by {more} than {limit:.2g}."
    test_lines = f"if not abs(seen - due) {right} {limit:.2g}:\n    return f{message!r}"
    last = max(operand.index for step in compared for operand in step.operands)
    used = {taped.model for taped in rerun.calls}
    for earlier in ([], [step for step in rerun.history(last) if step.code[0] in used]):
        body = f"{listing([*earlier, *compared])}\n{test_lines}"
        yield Candidate(tape.preamble, body, message.format(seen=seen, due=due))


def _from_recipe(id: str, subject: Subject, test: Test, part: Subject, violation: Violation) -> Iterator[Candidate]:
    rerun = Rerun(subject, Preamble(), test)
    if not rerun.calls:
        rerun = Rerun(subject, Preamble(), _probe)
    labelled = [taped for taped in rerun.calls if taped.call.inputs.labels is not None]
    taped = (labelled or rerun.calls)[0 if labelled or id.startswith(("grad", "norm", "position")) else -1]
    raised = isinstance(violation.__cause__, RuntimeError) or "no gradient at all" in violation.seen
    for show in RECIPES[id](Scene(taped.call, part, violation)):
        rerun.tape.preamble = Preamble()
        yield Candidate(rerun.tape.preamble, _calling(rerun, taped, show), raises=raised)


def _calling(rerun: Rerun, taped: Taped, show: Show) -> str:
    """Define `run`, which makes the call and takes any argument in place of the recorded one, and hand it to `show`."""
    tape, call = rerun.tape, taped.call
    results = [(path, leaf) for path, leaf in leaves(call.raw) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
    output = next((path for path, leaf in results if leaf.ndim), "")
    defaults = joined([f"{name}=", *code] for name, code in taped.arguments.items())
    by_name: dict[str, Code] = {name: [name] for name in taped.arguments}
    steps = [Step(["def run(", *defaults, "):\n    return ", *taped.written(by_name), output], void=True)]
    keywords: dict[str, Code] = {name: _keyword(rerun, value) for name, value in show.keywords.items()}
    if show.func is training.loss_is_shifted:
        loss = next(path for path, leaf in results if leaf.numel() == 1)
        labels = call.subject.convention.roles["labels"]
        keywords["loss"] = [f"lambda {labels}: ", *taped.written({**taped.arguments, labels: [labels]}), loss]
    name = tape.preamble.refer(show.func)
    if "FUSED" in tape.preamble.definitions and _is_fused(taped):
        steps.append(Step([f"FUSED.update({tape.preamble.copy(unfold.__name__, 'UNFOLDED')})"], void=True))
    given = [part for key, code in keywords.items() for part in (f"\n    {key}=", *code, ",")]
    return listing([*steps, Step([f"return {name}(\n    ", taped.model, ",\n    run,", *given, "\n)"], void=True)])


def _keyword(rerun: Rerun, value: Any) -> Code:
    if hasattr(value, "_fields"):
        return [rerun.tape.preamble.refer(type(value)), *rerun.tape.arguments((), value._asdict())]
    return rerun.tape.code(value)


def _is_fused(taped: Taped) -> bool:
    subject = replace(taped.call.subject.fresh(), contexts=())
    steps = watch.watch(subject.obj, lambda: subject.run(taped.call.inputs).raw)
    return any(f"{function.__name__} 0" in step for function in unfold.UNFOLDED for step in steps)
