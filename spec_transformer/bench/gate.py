"""The regression gate: is the new code slower, larger or in a worse class than the old?"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from math import comb
from statistics import median

from ..data.bench import Curve, GateResult, Growth, Mode, Outcome, Point
from .growth import HIGHEST_EXPONENT, growths
from .protocol import Gauge

PAIRS = 30  # of timings, in one round
MOST_ROUNDS = 5
SIGNIFICANCE = 0.01
ALARM = 1.05  # a median ratio above this is a slowdown, if it is also significant
CAUGHT = 1.10  # a pass must rule out a slowdown of this size
MORE_MEMORY = 1.01
CLEARLY_STEEPER = 0.25  # the gap between two exponents' intervals that makes a change of class real
LONGEST_CALL = 0.025  # seconds; shorter calls pair more tightly

FreshPair = Callable[[], AbstractContextManager[tuple[Gauge, Gauge]]]  # new and old, in new processes


@dataclass(frozen=True)
class Ratio:
    """New time over old time in one round: the median, and its one-sided sign-test bounds."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> "Ratio":
        ordered = sorted(ratios)
        count = len(ordered)
        # The true median lies below the k-th ratio with the chance of at most k heads in `count` tosses.
        chances = accumulate(comb(count, heads) / 2**count for heads in range(count))
        rank = max(k for k, chance in enumerate(chances) if chance <= SIGNIFICANCE)
        return cls(median(ordered), ordered[rank], ordered[-1 - rank])

    @property
    def outcome(self) -> Outcome:
        if self.median > ALARM:
            return "regression" if self.low > 1 else "unclear"
        return "ok" if self.high < CAUGHT else "unclear"


def gate(
    new: Mapping[Mode, Curve], old: Mapping[Mode, Curve], fresh: FreshPair, lengths_chosen: bool
) -> list[GateResult]:
    """Compare every mode that the old code runs in: its time first, and then what its curves show."""
    vanished = Curve(limit="error", reason="it no longer runs in this mode")
    curves = {mode: (new.get(mode, vanished), before) for mode, before in old.items()}
    lengths = {mode: length for mode in old if (length := _timed_length(*curves[mode], lengths_chosen))}
    times = compare_times(fresh, lengths)
    results = []
    for mode in old:
        results += [result for result in times if result.mode == mode]
        results += compare_curves(mode, *curves[mode])
    return results


def _timed_length(new: Curve, old: Curve, lengths_chosen: bool) -> int | None:
    """The longest length that both reached. Unless the user chose the lengths, the longest at which both are quick."""
    after, before = _shared(new, old), _shared(old, new)
    if not after:
        return None
    if lengths_chosen:
        return after[-1].length
    slow = {point.length for point in after + before if point.seconds > LONGEST_CALL}
    return max((point.length for point in after if point.length not in slow), default=after[0].length)


def compare_times(fresh: FreshPair, lengths: Mapping[Mode, int]) -> list[GateResult]:
    """Time both sides in fresh pairs of workers until two rounds agree: one process can be slow for life."""
    rounds: dict[Mode, list[Ratio]] = {mode: [] for mode in lengths}
    shuffler = random.Random(0)
    for _ in range(MOST_ROUNDS):
        undecided = [mode for mode in lengths if _agreed(rounds[mode]) == "unclear"]
        if not undecided:
            break
        with fresh() as (new, old):
            for mode in undecided:
                rounds[mode].append(_round(new, old, mode, lengths[mode], shuffler))
    return [_time_result(mode, lengths[mode], rounds[mode]) for mode in lengths]


def _round(new: Gauge, old: Gauge, mode: Mode, length: int, shuffler: random.Random) -> Ratio:
    """Timings taken back to back share the machine's state, so their ratio is steadier than either."""

    def ratio(new_first: bool) -> float:
        if new_first:
            return new.seconds(mode, length) / old.seconds(mode, length)
        old_seconds = old.seconds(mode, length)
        return new.seconds(mode, length) / old_seconds

    orders = [True, False] * (PAIRS // 2)
    shuffler.shuffle(orders)
    ratio(new_first=True)  # a warm-up
    return Ratio.of([ratio(new_first) for new_first in orders])


def _agreed(rounds: Sequence[Ratio]) -> Outcome:
    votes = Counter(ratio.outcome for ratio in rounds)
    if votes["regression"] >= 2:
        return "regression"
    return "ok" if votes["ok"] >= 2 else "unclear"


def _time_result(mode: Mode, length: int, rounds: Sequence[Ratio]) -> GateResult:
    outcome = _agreed(rounds)
    deciding = [each for each in rounds if outcome == "unclear" or each.outcome == outcome]
    ratio = median(each.median for each in deciding)
    bounds = ", ".join(f"{each.low:.2f} to {each.high:.2f}" for each in rounds)
    reason = f"{ratio:.2f}x the time at length {length} (bounds in each round: {bounds})"
    if outcome == "unclear":
        reason = f"the timings are too noisy: {reason}. Rerun on a quieter machine, or with longer --lengths"
    return GateResult(mode, "time", outcome, reason, length, ratio)


def compare_curves(mode: Mode, new: Curve, old: Curve) -> Iterator[GateResult]:
    """Reach, memory and growth, on the lengths that both sides measured."""
    after, before = _shared(new, old), _shared(old, new)
    if len(before) < len(old.points) and new.limit in ("error", "out of memory", "maximum length"):
        yield GateResult(mode, "reach", "regression", f"the old code ran at {old.points[-1].length}; now {new.reason}")
    elif old.points and not before:
        yield GateResult(mode, "reach", "unclear", "the two sides share no length. Give both the same --lengths")
    if not before:
        return
    yield _memory_result(mode, after[-1], before[-1])
    for quantity in ("time", "memory"):
        now, was = growths(after)[quantity], growths(before)[quantity]
        if "unclear" not in (now.order, was.order):
            yield _growth_result(mode, quantity, now, was)


def _memory_result(mode: Mode, now: Point, was: Point) -> GateResult:
    ratio = max(now.peak_bytes, 1) / max(was.peak_bytes, 1)
    outcome: Outcome = "regression" if ratio > MORE_MEMORY else "ok"
    reason = f"{ratio:.2f}x the peak memory at length {now.length}"
    return GateResult(mode, "memory", outcome, reason, now.length, ratio)


def _growth_result(mode: Mode, quantity: str, now: Growth, was: Growth) -> GateResult:
    assert now.low is not None and was.high is not None  # whatever has a class has an interval
    outcome: Outcome = "ok"
    reason = f"{now.order} (n^{now.exponent:.2f}), was {was.order} (n^{was.exponent:.2f})"
    if HIGHEST_EXPONENT[now.order] > HIGHEST_EXPONENT[was.order]:
        if now.low - was.high > CLEARLY_STEEPER:
            outcome = "regression"
        else:
            reason += ", too close to count as a change"
    return GateResult(mode, f"{quantity} growth", outcome, reason)


def _shared(curve: Curve, other: Curve) -> list[Point]:
    """The curve's points at the lengths that the other has too."""
    lengths = {point.length for point in other.points}
    return [point for point in curve.points if point.length in lengths]
