"""Putting a script together. Each candidate is run before it is handed out, and kept only if it shows the fault."""

import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..checks import Check
from ..checks.needs import is_plain_function
from ..checks.oracle import oracle
from ..data.case import Case
from ..data.request import Options, Target
from ..discover.prepare import Prepared
from ..primitives import unfold
from ..primitives.dependence import influence, positions
from ..primitives.probing import precise, probe_inputs
from ..primitives.trace import Replayed
from ..primitives.violation import Violation
from ..subject import Refused, Subject
from ..subject.convention import leaves
from ..subject.modules import duplicate
from .listing import Code, Step, joined, listing, number
from .rebuild import rebuild
from .recipes import RECIPES, Scene, Show, wrong_pair
from .rerun import Rerun, Taped
from .shows import training, watch
from .source import Preamble

NUMBERS = "Got {seen:.4g} and {due:.4g}."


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


def standalone_script(
    prepared: Prepared,
    target: Target,
    options: Options,
    check: Check,
    subject: Subject,
    case: Case,
    violation: Violation,
) -> str:
    """A script that exits with 1 while the fault is there, and with 0 after; empty if none could be made to show it."""
    whole = prepared.subject
    for candidate in _candidates(whole, check, subject, case, violation):
        if candidate.shows_fault(whole):
            imports, build = rebuild(prepared, target, options, candidate.preamble)
            paragraphs = [
                f"{check.id} fails in {target.name}.",
                re.sub(r" If [^.]* say --declare .*", "", f"{violation.seen} {violation.cause}"),
            ]
            paragraphs.append(f"This script exits with 0 once that is fixed. Seen with torch {torch.__version__}.")
            lines = [line for paragraph in paragraphs for line in [*textwrap.wrap(paragraph, 110), ""]][:-1]
            heading = "\n".join(f"# {line}".rstrip() for line in lines)
            ending = 'if __name__ == "__main__":\n    sys.exit(main())'
            return f"{heading}\n\n{candidate.text(build, imports)}\n\n\n{ending}\n"
    return ""


def _candidates(
    whole: Subject, check: Check, subject: Subject, case: Case, violation: Violation
) -> Iterator[Candidate]:
    """The check's own comparison where it is one of outputs, a recipe where it is not, and then a restatement."""
    own: Callable[[Subject], object] = partial(check, case=case)
    replayed = isinstance(subject.obj, Replayed)
    ways = [
        partial(_from_recipe, check.id, whole if replayed else subject, _probe if replayed else own, subject, violation)
    ]
    if not (check.structural or replayed):
        fitted = check.id in ("norm.statistics", "position.sinusoid")  # their formulas are fitted to the faulty output
        ways.insert(fitted, partial(_from_comparison, subject, own))
    if is_plain_function(subject):
        ways.insert(1, partial(_from_comparison, subject, partial(_against_reference, case=case)))
    if check.id == "mask.window":
        ways.append(partial(_from_comparison, subject, partial(_one_pair, own=own, violation=violation)))
    for way in ways:
        with suppress(Exception):  # a script is an extra: failing to write one must not cost the verdict
            yield from way()


def _probe(subject: Subject) -> None:
    precise(subject)(probe_inputs(precise(subject), cross=True))


def _against_reference(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    oracle(subject, inputs).expect(subject, subject(inputs))


def _one_pair(subject: Subject, own: Callable[[Subject], object], violation: Violation) -> None:
    inputs = Rerun(subject, Preamble(), own).calls[0].call.inputs
    query, key, due = wrong_pair(violation) or (0, 0, True)
    moved = influence(subject, inputs, positions(inputs) == key, "a key")
    (moved.expect_moved if due else moved.expect_still)(positions(inputs) == query)


def _from_comparison(subject: Subject, test: Callable[[Subject], object]) -> Iterator[Candidate]:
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
    wrong, verb = (
        ("not abs(seen - due) >", "differ by more")
        if found.must_differ
        else ("not abs(seen - due) <=", "differ by no more")
    )
    message = f"{NUMBERS} They must {verb} than {limit:.2g}."
    test_lines = f"if {wrong} {number(float(f'{limit:.2g}'))}:\n    return f{message!r}"
    last = max(operand.index for step in compared for operand in step.operands)
    used = {taped.model for taped in rerun.calls}
    for earlier in ([], [step for step in rerun.history(last) if step.code[0] in used]):
        body = f"{listing([*earlier, *compared])}\n{test_lines}"
        yield Candidate(tape.preamble, body, message.format(seen=seen, due=due))


def _from_recipe(
    id: str, subject: Subject, test: Callable[[Subject], object], part: Subject, violation: Violation
) -> Iterator[Candidate]:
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
        loss, labels = (
            next(path for path, leaf in results if leaf.numel() == 1),
            call.subject.convention.roles["labels"],
        )
        keywords["loss"] = [f"lambda {labels}: ", *taped.written({**taped.arguments, labels: [labels]}), loss]
    name = tape.preamble.refer(show.func)
    if "FUSED" in tape.preamble.definitions and _is_fused(taped):
        steps.append(Step([f"FUSED.update({tape.preamble.copy(unfold.__name__, 'UNFOLDED')})"], void=True))
    given = joined([[taped.model], ["run"], *([f"{key}=", *code] for key, code in keywords.items())])
    return listing([*steps, Step([f"return {name}(", *given, ")"], void=True)])


def _keyword(rerun: Rerun, value: Any) -> Code:
    if hasattr(value, "_fields"):
        return [rerun.tape.preamble.refer(type(value)), *rerun.tape.arguments((), value._asdict())]
    return rerun.tape.code(value)


def _is_fused(taped: Taped) -> bool:
    subject = replace(taped.call.subject.fresh(), contexts=())
    steps = watch.watch(subject.obj, lambda: subject.run(taped.call.inputs).raw)
    return any(f"{function.__name__} 0" in steps for function in unfold.UNFOLDED)
