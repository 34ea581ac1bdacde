"""From points to an exponent, a class, and the length at which attention takes over."""

from collections.abc import Sequence
from math import hypot, inf, log, sqrt
from statistics import fmean, linear_regression

import numpy as np

from ..data.bench import Growth, GrowthClass, Mode, Point

FITTED = 3  # how many of the longest lengths are fitted; shorter ones show the linear terms and overheads
HIGHEST_EXPONENT: dict[GrowthClass, float] = {"constant": 0.4, "linear": 1.4, "quadratic": 2.6, "worse": inf}
WIDEST_INTERVAL = 0.6  # a wider one that spans two classes decides nothing
SHORTEST_CROSSOVER = 4  # below this length the lower term is an artefact of the fit
FARTHEST_CROSSOVER = 1000  # beyond this multiple of the longest length, the higher term is


def growths(points: Sequence[Point]) -> dict[str, Growth]:
    """How time, memory and FLOPs grow over the longest lengths."""
    fitted = points[-FITTED:]
    lengths = [point.length for point in fitted]
    noise = max((point.noise for point in fitted), default=0)
    return {
        "time": fit(lengths, [point.seconds for point in fitted], noise),
        "memory": fit(lengths, [max(point.peak_bytes, 1) for point in fitted]),
        "flops": fit(lengths, [point.flops or 0 for point in fitted]),
    }


def fit(lengths: Sequence[int], costs: Sequence[float], noise: float = 0.0) -> Growth:
    """The log-log slope, give or take two standard errors from the curve's bend and each cost's relative noise."""
    if len(lengths) < FITTED or min(costs) <= 0:
        return Growth()
    xs = [log(length) for length in lengths]
    ys = [log(cost) for cost in costs]
    slope, intercept = linear_regression(xs, ys)
    residuals = [y - (slope * x + intercept) for x, y in zip(xs, ys, strict=True)]
    bend = hypot(*residuals) / sqrt(len(xs) - 2)
    spread = hypot(*(x - fmean(xs) for x in xs))
    margin = 2 * hypot(bend, noise) / spread
    low, high = slope - margin, slope + margin
    undecided = high - low > WIDEST_INTERVAL and classify(low) != classify(high)
    too_close = lengths[-1] < 2 * lengths[0]
    return Growth(slope, low, high, "unclear" if undecided or too_close else classify(slope))


def classify(exponent: float) -> GrowthClass:
    return next(order for order, highest in HIGHEST_EXPONENT.items() if exponent <= highest)


def crossovers(points: Sequence[Point], mode: Mode) -> dict[str, int]:
    """Where attention costs as much as everything else, in FLOPs and in time, if there are both kinds of term.

    Attention is the n^2 term, or the n term in a decoding step. FLOPs are exact, so they say which terms exist.
    """
    degree = 1 if mode == "decode" else 2
    found = {}
    if all(point.flops for point in points):
        found["flops"] = _crossover({point.length: point.flops or 0 for point in points[-FITTED:]}, degree)
        has_both_terms = bool(found["flops"])
    else:
        has_both_terms = growths(points)["time"].order == classify(degree)
    if has_both_terms:
        found["time"] = _crossover({point.length: point.seconds for point in points}, degree)
    return {quantity: length for quantity, length in found.items() if length}


def _crossover(costs: dict[int, float], degree: int) -> int | None:
    """Fit a polynomial to the cost of each length, and return the length at which its two highest terms are equal."""
    if len(costs) < FITTED:
        return None
    lengths, values = np.array(list(costs)), np.array(list(costs.values()), dtype=float)
    *_, lower, highest = np.polynomial.polynomial.polyfit(lengths, values, degree, w=1 / values)  # by relative error
    if lower <= 0 or highest <= 0:
        return None
    length = lower / highest
    return round(length) if SHORTEST_CROSSOVER <= length <= FARTHEST_CROSSOVER * max(costs) else None
