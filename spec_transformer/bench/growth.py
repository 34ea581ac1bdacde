"""From points to an exponent, a class, and the length at which attention takes over."""

from collections.abc import Sequence
from math import hypot, log, sqrt
from statistics import fmean, linear_regression

import numpy as np

from ..data.bench import Class, Growth, Mode, Point

FITTED = 3  # the longest lengths; shorter ones show the linear terms and overheads
CEILINGS: dict[Class, float] = {"constant": 0.4, "linear": 1.4, "quadratic": 2.6, "worse": float("inf")}
WIDEST = 0.6  # an interval wider than this that spans two classes decides nothing


def growths(points: Sequence[Point]) -> dict[str, Growth]:
    """How time, memory and FLOPs grow over the longest lengths."""
    last = points[-FITTED:]
    lengths = [point.length for point in last]
    return {
        "time": fit(lengths, [point.seconds for point in last], max((point.noise for point in last), default=0)),
        "memory": fit(lengths, [max(point.peak_bytes, 1) for point in last]),
        "flops": fit(lengths, [point.flops or 0 for point in last]),
    }


def fit(lengths: Sequence[int], costs: Sequence[float], noise: float = 0.0) -> Growth:
    """The log-log slope, give or take two standard errors from the curve's bend and each cost's relative noise."""
    if len(lengths) < FITTED or min(costs) <= 0:
        return Growth()
    xs, ys = [log(length) for length in lengths], [log(cost) for cost in costs]
    slope, intercept = linear_regression(xs, ys)
    bend = sqrt(sum((y - slope * x - intercept) ** 2 for x, y in zip(xs, ys, strict=True)) / (len(xs) - 2))
    margin = 2 * hypot(bend, noise) / sqrt(sum((x - fmean(xs)) ** 2 for x in xs))
    low, high = slope - margin, slope + margin
    undecided = high - low > WIDEST and classify(low) != classify(high)
    too_close = lengths[-1] < 2 * lengths[0]
    return Growth(slope, low, high, "unclear" if undecided or too_close else classify(slope))


def classify(exponent: float) -> Class:
    return next(order for order, ceiling in CEILINGS.items() if exponent <= ceiling)


def crossovers(points: Sequence[Point], mode: Mode) -> dict[str, int]:
    """Where attention costs as much as everything else, in FLOPs and in time, if there are both kinds of term.

    Attention is the n^2 term, or the n term in a decoding step. FLOPs are exact, so they say which terms exist.
    """
    degree = 1 if mode == "decode" else 2
    found = {}
    counted = all(point.flops for point in points)
    if counted:
        found["flops"] = _crossover([(point.length, point.flops or 0) for point in points[-FITTED:]], degree)
    if found.get("flops") or (not counted and growths(points)["time"].order == classify(degree)):
        found["time"] = _crossover([(point.length, point.seconds) for point in points], degree)
    return {quantity: length for quantity, length in found.items() if length}


def _crossover(costs: Sequence[tuple[int, float]], degree: int) -> int | None:
    """Fit a polynomial by relative error, and return the length at which its two highest terms are equal."""
    if len(costs) < FITTED:
        return None
    longest = costs[-1][0]
    terms = np.array([[(length / longest) ** power / cost for power in range(degree + 1)] for length, cost in costs])
    *_, lower, highest = np.linalg.lstsq(terms, np.ones(len(costs)), rcond=None)[0]
    if min(lower, highest) <= 0 or not 4 <= lower / highest * longest <= 1000 * longest:
        return None
    return round(lower / highest * longest)
