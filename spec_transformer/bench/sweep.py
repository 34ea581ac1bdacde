"""One curve: choose lengths within a budget, measure them, and fit the growth."""

import time
from collections.abc import Sequence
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
TIMINGS, MOST_TIMINGS = 5, 15
MEDIAN_ERROR = 0.93  # a median's standard error, in interquartile ranges over the root of the count


def sweep(gauge: Gauge, mode: Mode, plan: BenchPlan) -> Curve:
    """Measure rising lengths until they, the budget or the workload give out. The points so far are kept."""
    outline, curve = gauge.outline(), Curve()
    budget = plan.budget or (CUDA_BUDGET if outline.cuda else CPU_BUDGET)
    started, cost = time.perf_counter(), 0.0
    try:
        for length in plan.lengths or default_lengths(outline):
            _require_room(length, curve.points, outline, chosen=bool(plan.lengths))
            if len(curve.points) >= FITTED and (plan.budget or not plan.lengths):
                allowed = budget if plan.budget or _dominated(curve.points, mode) else budget * PATIENCE
                if time.perf_counter() - started + cost * (length / curve.points[-1].length) ** 2 > allowed:
                    raise Ended("time budget", f"length {length} would exceed the time budget; --budget raises it")
            before = time.perf_counter()
            curve.points.append(gauge.point(mode, length))
            cost = time.perf_counter() - before + (TIMINGS - 1) * curve.points[-1].seconds
    except Ended as end:
        curve.limit, curve.reason = end.limit, end.reason
    curve.points = _retimed(gauge, mode, curve.points, deadline=started + budget / 2)
    curve.growth, curve.crossover = growths(curve.points), crossovers(curve.points, mode)
    return curve


def default_lengths(outline: Outline) -> list[int]:
    """Doubling lengths, rounded up to accepted ones. A short maximum is halved instead, to give enough to fit."""
    lengths: Sequence[int] = CUDA_LENGTHS if outline.cuda else CPU_LENGTHS
    accepted = outline.lengths
    if accepted[-1] < lengths[FITTED]:
        lengths = [accepted[-1] // 2**halvings for halvings in range(FITTED + 1)] + [accepted[-1] + 1]
    return sorted({max(accepted.start, length + (accepted.start - length) % accepted.step) for length in lengths})


def _require_room(length: int, points: Sequence[Point], outline: Outline, chosen: bool) -> None:
    if length > outline.lengths[-1]:
        raise Ended("maximum length", f"the maximum length is {outline.lengths[-1]}")
    if outline.cuda or not points:  # a card refuses an allocation, where a host swaps or kills the process
        return
    exponent = growths(points)["memory"].high
    needed = points[-1].peak_bytes * (length / points[-1].length) ** (2 if exponent is None else exponent)
    allowed = outline.free_bytes * (0.8 if chosen else 0.25)
    if needed > allowed:
        sizes = f"about {needed / 2**30:.1f} GiB, and the memory budget is {allowed / 2**30:.1f} GiB"
        raise Ended("memory budget", f"length {length} would need {sizes}")


def _dominated(points: Sequence[Point], mode: Mode) -> bool:
    """Whether the lengths have left the linear terms far enough behind to show attention's growth."""
    return points[-1].length >= 4 * crossovers(points, mode).get("flops", 0)


def _retimed(gauge: Gauge, mode: Mode, points: Sequence[Point], deadline: float) -> list[Point]:
    """Time each point again. The fitted lengths take turns, so that a drift in speed tilts no slope."""
    timings = {point.length: [point.seconds] for point in points}
    lengths = list(timings)

    def summary() -> list[Point]:
        return [_summarised(point, timings[point.length]) for point in points]

    with suppress(Ended):  # what was measured stands
        for turn in range(1, MOST_TIMINGS):
            fitted = growths(summary())["time"]
            if turn < TIMINGS or time.perf_counter() < deadline or (fitted.exponent and fitted.order == "unclear"):
                for length in lengths[-FITTED:]:
                    timings[length].append(gauge.seconds(mode, length))
        for length in lengths[:-FITTED]:
            timings[length] += [gauge.seconds(mode, length) for _ in range(TIMINGS - 1)]
    return summary()


def _summarised(point: Point, timings: list[float]) -> Point:
    if len(timings) < 2:
        return point
    low, middle, high = quantiles(timings, method="inclusive")
    return replace(point, seconds=middle, noise=MEDIAN_ERROR * (high - low) / middle / sqrt(len(timings)))
