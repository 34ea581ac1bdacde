"""Cases: boundaries chosen on purpose, random ones drawn by Hypothesis, and shrinking.

Every draw is made of booleans. Hypothesis mixes constants from the imported modules into its integers, so with
integers a seed would not fix the cases.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.control import _current_build_context
from hypothesis.errors import Flaky, NoSuchExample

from ..data.case import Case
from ..data.request import Effort
from ..subject import Subject

QUICK = (
    Case(batch=3, length=7, memory=5, split=4, heads=4, width=16, option=0),  # no two sizes alike
    Case(batch=2, length=19, memory=0, split=9, heads=2, width=8, option=1),
)
STANDARD = (
    Case(batch=4, length=4, memory=4, split=2, heads=4, width=4, option=2),  # a wrong broadcast raises nothing here
    Case(batch=1, length=1, memory=1, split=1, heads=1, width=8, option=3),
    Case(batch=2, length=33, memory=17, split=31, heads=2, width=24, option=4),
    Case(batch=1, length=70, memory=0, split=40, heads=2, width=8, option=5),
)
TILE_EDGES = (  # for targets whose calls cost next to nothing
    Case(batch=2, length=16, memory=0, split=8, heads=4, width=32, option=6),
    Case(batch=2, length=17, memory=0, split=8, heads=4, width=7, option=7),
    Case(batch=2, length=5, memory=65, split=2, heads=4, width=64, option=8),
    Case(batch=2, length=64, memory=0, split=32, heads=4, width=8, option=9),
    Case(batch=2, length=131, memory=0, split=65, heads=4, width=10, option=10),
    Case(batch=1, length=257, memory=0, split=129, heads=1, width=64, option=11),
)
KERNEL = (  # the first is cheap, and the second is for a kernel that takes no second sequence
    Case(batch=1, length=3, memory=4099, split=2, heads=2, width=128, option=0),
    Case(batch=1, length=1031, memory=0, split=1025, heads=1, width=64, option=1),
)
DEEP = (
    Case(batch=1, length=63, memory=0, split=62, heads=2, width=31, option=0),
    Case(batch=2, length=64, memory=67, split=62, heads=2, width=32, option=1),
    Case(batch=1, length=127, memory=0, split=124, heads=2, width=33, option=2),
    Case(batch=2, length=257, memory=260, split=253, heads=2, width=64, option=3),
)
LONG = (  # at deep effort, for the checks whose faults can wait for such lengths
    Case(batch=1, length=513, memory=0, split=508, heads=2, width=65, option=4),
    Case(batch=2, length=1025, memory=1028, split=1019, heads=2, width=16, option=5),
    Case(batch=1, length=2049, memory=0, split=2042, heads=2, width=8, option=6),
)
DRAWN: dict[Effort, int] = {"quick": 0, "standard": 2, "deep": 16}
SHRINK_CALLS = 40
_SETTINGS = settings(
    database=None, deadline=None, suppress_health_check=list(HealthCheck), verbosity=Verbosity.quiet, derandomize=False
)


def _one_of(values: Sequence[Any]) -> st.SearchStrategy[Any]:
    """Draws the index bit by bit, and so shrinks towards the first value."""

    def pick(bits: tuple[bool, ...]) -> Any:
        index = sum(bit << place for place, bit in enumerate(reversed(bits)))
        return values[min(index, len(values) - 1)]

    return st.tuples(*[st.booleans()] * (len(values) - 1).bit_length()).map(pick)


def _cases(**choices: Sequence[int]) -> st.SearchStrategy[Case]:
    """Made of a tuple, since `fixed_dictionaries` draws integers to shuffle its keys."""
    return st.tuples(*map(_one_of, choices.values())).map(lambda drawn: Case(**dict(zip(choices, drawn, strict=True))))


def _search(strategy: st.SearchStrategy[Case], condition: Callable[[Case], bool], seed: int, **chosen: Any) -> None:
    """Let Hypothesis look for a case. It must not know of the user's own test, if we run in one, or it refuses."""
    with _current_build_context.with_value(None), suppress(NoSuchExample, Flaky):
        find(strategy, condition, settings=settings(_SETTINGS, **chosen), random=Random(seed))


@cache
def _drawn(count: int, seed: int) -> list[Case]:
    found: list[Case] = []
    strategy = _cases(
        length=range(2, 18), batch=range(1, 5), memory=range(16), split=range(1, 17), heads=(1, 2, 4, 6), width=(8, 12)
    )

    def keep(case: Case) -> bool:
        found.append(case)
        return False

    _search(strategy, keep, seed, max_examples=count + 1, phases=[Phase.generate])
    return [
        replace(case, split=1 + case.split % (case.length - 1), option=option)
        for option, case in enumerate(found[1:], start=len(QUICK + STANDARD))  # Hypothesis starts with the simplest
    ]


def _is_kernel(subject: Subject) -> bool:
    """Whether it is an attention function with the limits, the dtype or the device of a fused kernel."""
    special = "head_widths" in subject.profile or subject.half or subject.device.type != "cpu"
    return subject.kind == "attention-function" and special


def cases_for(subject: Subject, effort: Effort, seed: int, long_too: bool = True) -> list[Case]:
    """The cases of one run, each with a seed of its own."""
    chosen = [*QUICK]
    if effort != "quick":
        chosen += [*STANDARD, *_drawn(DRAWN[effort], seed)]
        if subject.kind in ("attention-function", "position"):
            chosen += TILE_EDGES
        if _is_kernel(subject):
            chosen += KERNEL
    if effort == "deep":
        chosen += DEEP + LONG if long_too else DEEP
    return [replace(case, seed=100 * seed + number) for number, case in enumerate(chosen)]


def shrink(case: Case, fit: Callable[[Case], Case], fails: Callable[[Case], bool]) -> Case:
    """The smallest failing case that Hypothesis finds within a fixed number of calls."""
    verdicts = {case: True}

    def upto(most: int, least: int = 1) -> list[int]:
        """The smallest sizes, and those at and just past a power of two."""
        near = {*range(least, 6), *(2**power + past for power in range(3, 14) for past in (0, 1))}
        return [*sorted(value for value in near if value < most), most]

    def still_fails(smaller: Case) -> bool:
        smaller = fit(smaller)
        if smaller not in verdicts and len(verdicts) <= SHRINK_CALLS:
            verdicts[smaller] = fails(smaller)
        return verdicts.get(smaller, False)

    sizes = {name: upto(getattr(case, name)) for name in ("batch", "length", "split", "heads")}
    smaller = _cases(**sizes, memory=upto(case.memory, 0), width=[case.width], option=[case.option], seed=[case.seed])
    _search(smaller, still_fails, seed=0, max_examples=SHRINK_CALLS // 2, phases=[Phase.generate, Phase.shrink])
    failing = [tried for tried, failed in verdicts.items() if failed]
    return min(failing, key=lambda c: (c.length, c.batch, c.memory, c.heads, c.split))
