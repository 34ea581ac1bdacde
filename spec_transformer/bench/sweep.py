"""One curve: choose lengths within a budget, measure them, and fit the growth."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import sqrt
from statistics import quantiles

from ..data.bench import BenchPlan, Curve, Mode, Point
from .growth import FITTED, crossovers, growths
from .protocol import Ended, Gauge, Outline

CPU_LENGTHS = tuple(2**power for power in range(6, 15))  # 64 to 16k
CUDA_LENGTHS = tuple(2**power for power in range(9, 17))  # 512 to 64k
CPU_BUDGET, CUDA_BUDGET = 2.0, 120.0  # seconds for one curve; on CUDA, compiling may take most of them
PATIENCE = 5  # the default budget grows by this factor until attention dominates
DOMINANCE = 4  # attention dominates from this multiple of the length at which it overtakes the other terms
DEFAULT_MEMORY, CHOSEN_MEMORY = 0.25, 0.8  # shares of the host's free memory, for our lengths and for the user's
FEWEST_TIMINGS, MOST_TIMINGS = 5, 15
MEDIAN_ERROR = 0.93  # a median's standard error, in interquartile ranges over the root of the count


def sweep(gauge: Gauge, mode: Mode, plan: BenchPlan) -> Curve:
    """Measure rising lengths until they, the budget or the workload give out. The points so far are kept."""
    started = time.perf_counter()
    curve = Curve()
    try:
        for point in _rising_points(gauge, mode, plan):
            curve.points.append(point)
    except Ended as end:
        curve.limit, curve.reason = end.limit, end.reason
    deadline = started + _budget(plan, gauge.outline()) / 2
    curve.points = _retimed(gauge, mode, curve.points, deadline)
    curve.growth = growths(curve.points)
    curve.crossover = crossovers(curve.points, mode)
    return curve


def _rising_points(gauge: Gauge, mode: Mode, plan: BenchPlan) -> Iterator[Point]:
    """A point with one timing for each length. Raises `Ended` at the first length that is out of reach."""
    outline = gauge.outline()
    started = time.perf_counter()
    points: list[Point] = []
    last_cost = 0.0  # seconds for the last point, with the timings that it is still to get
    for length in plan.lengths or _default_lengths(outline):
        if length > outline.lengths[-1]:
            raise Ended("maximum length", f"the maximum length is {outline.lengths[-1]}")
        if points and not outline.cuda:  # a card refuses an allocation, where a host swaps or kills the process
            _require_memory(length, points, outline.free_bytes * (CHOSEN_MEMORY if plan.lengths else DEFAULT_MEMORY))
        before = time.perf_counter()
        if len(points) >= FITTED:
            expected_cost = last_cost * (length / points[-1].length) ** 2
            if before - started + expected_cost > _seconds_allowed(plan, outline, points, mode):
                raise Ended("time budget", f"length {length} would exceed the time budget; --budget raises it")
        points.append(gauge.point(mode, length))
        last_cost = time.perf_counter() - before + (FEWEST_TIMINGS - 1) * points[-1].seconds
        yield points[-1]


def _default_lengths(outline: Outline) -> list[int]:
    """Doubling lengths, rounded up to accepted ones."""
    accepted = outline.lengths
    lengths: Sequence[int] = CUDA_LENGTHS if outline.cuda else CPU_LENGTHS
    if accepted[-1] < lengths[FITTED]:  # too few to fit, so halve from the maximum; one past it ends the curve
        lengths = [accepted[-1] // 2**halvings for halvings in range(FITTED + 1)] + [accepted[-1] + 1]
    rounded_up = (length + (accepted.start - length) % accepted.step for length in lengths)
    return sorted({max(accepted.start, length) for length in rounded_up})


def _require_memory(length: int, points: Sequence[Point], allowed: float) -> None:
    steepest = growths(points)["memory"].high
    needed = points[-1].peak_bytes * (length / points[-1].length) ** (2 if steepest is None else steepest)
    if needed > allowed:
        sizes = f"about {needed / 2**30:.1f} GiB, and the memory budget is {allowed / 2**30:.1f} GiB"
        raise Ended("memory budget", f"length {length} would need {sizes}")


def _budget(plan: BenchPlan, outline: Outline) -> float:
    return plan.budget or (CUDA_BUDGET if outline.cuda else CPU_BUDGET)


def _seconds_allowed(plan: BenchPlan, outline: Outline, points: Sequence[Point], mode: Mode) -> float:
    """A stated budget holds. Without one, stated lengths are all measured, and ours until they show attention."""
    if plan.budget:
        return plan.budget
    if plan.lengths:
        return float("inf")
    attention_dominates = points[-1].length >= DOMINANCE * crossovers(points, mode).get("flops", 0)
    return _budget(plan, outline) * (1 if attention_dominates else PATIENCE)


def _retimed(gauge: Gauge, mode: Mode, points: Sequence[Point], deadline: float) -> list[Point]:
    """Time each point again. The fitted lengths take turns, so that a drift in speed tilts no slope."""
    timings = {point.length: [point.seconds] for point in points}
    lengths = list(timings)

    def summary() -> list[Point]:
        return [_summarised(point, timings[point.length]) for point in points]

    with suppress(Ended):  # what was measured stands
        for taken in range(1, MOST_TIMINGS):
            growth = growths(summary())["time"]
            unclear = growth.exponent is not None and growth.order == "unclear"
            if taken >= FEWEST_TIMINGS and time.perf_counter() >= deadline and not unclear:
                break
            for length in lengths[-FITTED:]:
                timings[length].append(gauge.seconds(mode, length))
        for length in lengths[:-FITTED]:
            timings[length] += [gauge.seconds(mode, length) for _ in range(FEWEST_TIMINGS - 1)]
    return summary()


def _summarised(point: Point, timings: list[float]) -> Point:
    """The point with the median of its timings, and that median's relative error."""
    if len(timings) < 2:
        return point
    low, middle, high = quantiles(timings, method="inclusive")
    return replace(point, seconds=middle, noise=MEDIAN_ERROR * (high - low) / middle / sqrt(len(timings)))
