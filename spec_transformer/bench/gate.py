"""The regression gate: is the new code slower, larger or in a worse class than the old?"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import comb
from statistics import median

from ..data.bench import Comparison, Curve, Mode, Outcome, Point
from .growth import CEILINGS, growths
from .protocol import Gauge

PAIRS = 30
MOST_ROUNDS = 5
ALARM = 1.05  # a median ratio above this is a slowdown, if it is also significant
CAUGHT = 1.10  # a pass must rule out a slowdown of this size
MORE_MEMORY = 1.01
CLEARLY_STEEPER = 0.25  # the gap between two exponents' intervals that makes a change of class real
LONGEST_CALL = 0.025  # seconds; shorter calls pair more tightly

FreshPair = Callable[[], AbstractContextManager[tuple[Gauge, Gauge]]]  # new and old, in new processes


@dataclass(frozen=True)
class Ratio:
    """New time over old time: the median, and its one-sided 99% sign-test bounds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> "Ratio":
        ordered, count = sorted(ratios), len(ratios)
        rank = max(k for k in range(count) if sum(comb(count, below) for below in range(k + 1)) <= 0.01 * 2**count)
        return cls(median(ordered), ordered[rank], ordered[-1 - rank])

    @property
    def outcome(self) -> Outcome:
        if self.median > ALARM:
            return "regression" if self.low > 1 else "unclear"
        return "ok" if self.high < CAUGHT else "unclear"


def gate(new: Mapping[Mode, Curve], old: Mapping[Mode, Curve], fresh: FreshPair, chosen: bool) -> list[Comparison]:
    """Compare every mode that the old code runs in. With `chosen` lengths, time is compared at the longest."""
    comparisons: list[Comparison] = []
    lengths: dict[Mode, int] = {}
    for mode, before in old.items():
        after = new.get(mode, Curve(limit="error", reason="it no longer runs in this mode"))
        comparisons += compare_curves(mode, after, before)
        if shared := _shared(before, after):
            pairs = zip(shared, _shared(after, before), strict=True)
            quick = [a.length for a, b in pairs if chosen or max(a.seconds, b.seconds) <= LONGEST_CALL]
            lengths[mode] = max(quick, default=shared[0].length)
    return [*compare_times(fresh, lengths), *comparisons]


def compare_times(fresh: FreshPair, lengths: Mapping[Mode, int]) -> list[Comparison]:
    """Time both sides in fresh pairs of workers until two pairs agree: one process can be slow for life."""
    rounds: dict[Mode, list[Ratio]] = {mode: [] for mode in lengths}
    order = random.Random(0)
    for _ in range(MOST_ROUNDS):
        if undecided := [mode for mode in lengths if _agreed(rounds[mode]) == "unclear"]:
            with fresh() as (new, old):
                for mode in undecided:
                    rounds[mode].append(_paired(new, old, mode, lengths[mode], order))
    return [_time_comparison(mode, lengths[mode], ratios) for mode, ratios in rounds.items()]


def _paired(new: Gauge, old: Gauge, mode: Mode, length: int, order: random.Random) -> Ratio:
    """Timings taken back to back share the machine's state, so their ratio is steadier than either."""
    new_first = [True, False] * (PAIRS // 2)
    order.shuffle(new_first)
    ratios = []
    for first in [True, *new_first]:
        a, b = (gauge.seconds(mode, length) for gauge in ((new, old) if first else (old, new)))
        ratios.append(a / b if first else b / a)
    return Ratio.of(ratios[1:])  # the first pair is a warm-up


def _agreed(rounds: Sequence[Ratio]) -> Outcome:
    votes = Counter(ratio.outcome for ratio in rounds)
    return "regression" if votes["regression"] >= 2 else "ok" if votes["ok"] >= 2 else "unclear"


def _time_comparison(mode: Mode, length: int, rounds: Sequence[Ratio]) -> Comparison:
    outcome = _agreed(rounds)
    ratio = median(each.median for each in rounds if outcome in ("unclear", each.outcome))
    each = ", ".join(f"{one.median:.2f} [{one.low:.2f}, {one.high:.2f}]" for one in rounds)
    reason = f"{ratio:.2f}x the time at length {length} (rounds: {each})"
    if outcome == "unclear":
        reason = f"the timings are too noisy: {reason}. Rerun on a quieter machine, or with longer --lengths"
    return Comparison(mode, "time", outcome, reason, length, ratio)


def compare_curves(mode: Mode, new: Curve, old: Curve) -> Iterator[Comparison]:
    """Reach, memory and growth, on the lengths that both sides measured."""
    after, before = _shared(new, old), _shared(old, new)
    if len(before) < len(old.points) and new.limit in ("error", "out of memory", "maximum length"):
        yield Comparison(mode, "reach", "regression", f"the old code ran at {old.points[-1].length}; now {new.reason}")
    elif old.points and not before:
        yield Comparison(mode, "reach", "unclear", "the two sides share no length. Give both the same --lengths")
    if not before:
        return
    length, ratio = before[-1].length, max(after[-1].peak_bytes, 1) / max(before[-1].peak_bytes, 1)
    outcome: Outcome = "regression" if ratio > MORE_MEMORY else "ok"
    yield Comparison(mode, "memory", outcome, f"{ratio:.2f}x the peak memory at length {length}", length, ratio)
    for quantity in ("time", "memory"):
        now, was = growths(after)[quantity], growths(before)[quantity]
        if now.low is not None and was.high is not None and {now.order, was.order} <= set(CEILINGS):
            worse = CEILINGS[now.order] > CEILINGS[was.order] and now.low - was.high > CLEARLY_STEEPER
            reason = f"{now.order} (n^{now.exponent:.2f}), was {was.order} (n^{was.exponent:.2f})"
            yield Comparison(mode, f"{quantity} growth", "regression" if worse else "ok", reason)


def _shared(curve: Curve, other: Curve) -> list[Point]:
    lengths = {point.length for point in other.points}
    return [point for point in curve.points if point.length in lengths]
