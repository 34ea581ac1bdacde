"""Scripts that repeat a comparison of two numbers, with the calls of the target that gave them."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

from ..primitives.dependence import influence, positions
from ..primitives.oracle import oracle
from ..primitives.violation import Violation
from ..subject import Inputs, Refused, Subject
from ..subject.subject import Call
from .candidate import Candidate
from .listing import Step, listing
from .preamble import Preamble
from .recipes import wrong_pair
from .rerun import Rerun, Test


def from_comparison(subject: Subject, test: Test) -> Iterator[Candidate]:
    """The comparison that fails in `test`, or the calls up to the one that raises."""
    rerun = Rerun(subject, test)
    if rerun.violation is None:
        return
    if isinstance(rerun.violation.__cause__, Refused):
        preamble = Preamble()
        yield Candidate(preamble, listing([taped.step for taped in rerun.plain_calls], preamble), raises=True)
    if rerun.violation.numbers is not None:
        yield from _two_numbers(rerun, *rerun.violation.numbers, rerun.violation.must_differ)


def from_reference(subject: Subject, test: Test) -> Iterator[Candidate]:
    """An attention function's output against the formula, on the inputs that `test` starts with."""

    def matches_reference(subject: Subject) -> None:
        inputs = _first_inputs(subject, test)
        oracle(subject, inputs).expect(subject, subject(inputs))

    return from_comparison(subject, matches_reference)


def from_one_pair(subject: Subject, test: Test, violation: Violation) -> Iterator[Candidate]:
    """Whether one query's output moves with one key, for the pair that is most plainly wrong."""

    def pair_is_right(subject: Subject) -> None:
        if pair := wrong_pair(violation):
            inputs = _first_inputs(subject, test)
            moved = influence(subject, inputs, positions(inputs) == pair.key, "a key")
            expect = moved.expect_moved if pair.due else moved.expect_still
            expect(positions(inputs) == pair.query)

    return from_comparison(subject, pair_is_right)


def _first_inputs(subject: Subject, test: Test) -> Inputs:
    seen: list[Inputs] = []

    def note(call: Call) -> nullcontext[None]:
        seen.append(call.inputs)
        return nullcontext()

    with suppress(Violation):
        test(subject.under(note))
    return seen[0]


def _two_numbers(rerun: Rerun, seen: float, due: float, limit: float, must_differ: bool) -> Iterator[Candidate]:
    """First with only the calls that the numbers come from. Then with all earlier ones, for a target with state."""
    numbers = [Step(rerun.values.code(seen), "seen"), Step(rerun.values.code(due), "due")]
    sources = [source for number in numbers for source in number.operands]
    if not any(source.live for source in sources):  # two constants would go on failing after a fix
        return
    operator, words = (">", "more") if must_differ else ("<=", "no more")
    message = f"Got {{seen:.4g}} and {{due:.4g}}. They must differ by {words} than {limit:.2g}."
    verdict = f"if not abs(seen - due) {operator} {limit:.2g}:\n    return f{message!r}"
    last = max(source.index for source in sources)
    earlier_calls = [taped.step for taped in rerun.plain_calls if taped.step.index <= last]
    for steps in (numbers, [*earlier_calls, *numbers]):
        preamble = Preamble()
        yield Candidate(preamble, f"{listing(steps, preamble)}\n{verdict}", message.format(seen=seen, due=due))
