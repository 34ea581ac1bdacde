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
from hypothesis.errors import Flaky, NoSuchExample

from ..data.case import Case
from ..data.request import Effort
from ..subject import Subject

BOUNDARIES: dict[Effort, tuple[Case, ...]] = {
    "quick": (Case(3, 7, 5, split=4, heads=4, width=16, option=0), Case(2, 19, 0, split=9, heads=2, width=8, option=1)),
    "standard": (
        Case(4, 4, 4, split=2, heads=4, width=4, option=2),  # equal sizes, where a wrong broadcast raises nothing
        Case(1, 1, 1, split=1, heads=1, width=8, option=3),
        Case(2, 33, 17, split=31, heads=2, width=24, option=4),
        Case(1, 70, 0, split=40, heads=2, width=8, option=5),
    ),
    "deep": tuple(
        Case(1 + i % 2, length, (0, length + 3)[i % 2], split=length - 1 - i, heads=2, width=width, option=i)
        for i, (length, width) in enumerate(
            [(63, 31), (64, 32), (127, 33), (257, 64), (513, 65), (1025, 16), (2049, 8)]
        )
    ),
}
TILE_EDGES = (  # for targets whose calls cost next to nothing
    *(
        Case(2, length, memory, split=length // 2, heads=4, width=width, option=6 + i)
        for i, (length, memory, width) in enumerate([(16, 0, 32), (17, 0, 7), (5, 65, 64), (64, 0, 8), (131, 0, 10)])
    ),
    Case(1, 257, 0, split=129, heads=1, width=64, option=11),
)
LONG = (  # for kernels; the first is cheap, and the second is what one that takes no second sequence gets
    Case(1, 3, 4099, split=2, heads=2, width=128, option=0),
    Case(1, 1031, 0, split=1025, heads=1, width=64, option=1),
)
DRAWN: dict[Effort, int] = {"quick": 0, "standard": 2, "deep": 16}
SHRINK_CALLS = 40
_SETTINGS = settings(
    database=None, deadline=None, suppress_health_check=list(HealthCheck), verbosity=Verbosity.quiet, derandomize=False
)


def _one_of(values: Sequence[Any]) -> st.SearchStrategy[Any]:
    """Shrinks towards the first value."""
    bits = st.tuples(*[st.booleans()] * (len(values) - 1).bit_length())
    return bits.map(lambda drawn: values[min(sum(bit << i for i, bit in enumerate(drawn[::-1])), len(values) - 1)])


def _cases(**choices: Sequence[int]) -> st.SearchStrategy[Case]:
    """Made of a tuple, since `fixed_dictionaries` draws integers to shuffle its keys."""
    return st.tuples(*map(_one_of, choices.values())).map(lambda drawn: Case(**dict(zip(choices, drawn, strict=True))))


@cache
def _drawn(count: int, seed: int) -> list[Case]:
    found: list[Case] = []
    strategy = _cases(
        length=range(2, 18), batch=range(1, 5), memory=range(16), split=range(1, 17), heads=(1, 2, 4, 6), width=(8, 12)
    )
    generate = settings(_SETTINGS, max_examples=count + 1, phases=[Phase.generate])

    def keep(case: Case) -> bool:
        found.append(case)
        return False

    with suppress(NoSuchExample):
        find(strategy, keep, settings=generate, random=Random(seed))
    return [replace(case, split=1 + case.split % (case.length - 1), option=6 + i) for i, case in enumerate(found[1:])]


def _is_kernel(subject: Subject) -> bool:
    """Whether it is an attention function with the limits, the dtype or the device of a fused kernel."""
    special = "head_widths" in subject.profile or subject.dtype.itemsize < 4 or subject.device.type != "cpu"
    return subject.kind == "attention-function" and special


def cases_for(subject: Subject, effort: Effort, seed: int, long_too: bool = True) -> list[Case]:
    """The cases of one run. The first has sizes that are all different. `long_too` adds deep effort's longest."""
    cheap, long = subject.kind in ("attention-function", "position"), _is_kernel(subject)
    chosen = [*BOUNDARIES["quick"]]
    if effort != "quick":
        chosen += [*BOUNDARIES["standard"], *_drawn(DRAWN[effort], seed), *TILE_EDGES * cheap, *LONG * long]
    if effort == "deep":
        chosen += BOUNDARIES["deep"][: None if long_too else 4]
    return [replace(case, seed=100 * seed + i) for i, case in enumerate(chosen)]


def shrink(case: Case, fit: Callable[[Case], Case], fails: Callable[[Case], bool]) -> Case:
    """The smallest failing case that Hypothesis finds within a fixed number of calls."""
    verdicts = {case: True}

    def upto(most: int, least: int = 1) -> list[int]:
        near = {*range(least, 6), *(2**k + d for k in range(3, 14) for d in (0, 1))}
        return [*sorted(value for value in near if value < most), most]

    def still_fails(smaller: Case) -> bool:
        smaller = fit(smaller)
        if smaller not in verdicts and len(verdicts) <= SHRINK_CALLS:
            verdicts[smaller] = fails(smaller)
        return verdicts.get(smaller, False)

    sizes = {name: upto(getattr(case, name)) for name in ("batch", "length", "split", "heads")}
    smaller = _cases(**sizes, memory=upto(case.memory, 0), width=[case.width], option=[case.option], seed=[case.seed])
    search = settings(_SETTINGS, max_examples=SHRINK_CALLS // 2, phases=[Phase.generate, Phase.shrink])
    with suppress(NoSuchExample, Flaky):
        find(smaller, still_fails, settings=search, random=Random(0))
    failing = [tried for tried, failed in verdicts.items() if failed]
    return min(failing, key=lambda c: (c.length, c.batch, c.memory, c.heads, c.split))
