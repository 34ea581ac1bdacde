"""Growth, sweeps and the gate, on made-up costs: nothing here is timed."""

import math
import random
from contextlib import nullcontext

import pytest

from spec_transformer.bench.gate import MOST_ROUNDS, Ratio, compare_curves, compare_times, gate
from spec_transformer.bench.growth import crossovers, fit
from spec_transformer.bench.protocol import Ended, Outline
from spec_transformer.bench.sweep import sweep
from spec_transformer.data.bench import BenchPlan, Point

LENGTHS = (128, 256, 512, 1024)


class Fake:
    """A gauge whose costs are formulas of the length."""

    def __init__(self, time=lambda n: 1e-8 * n * n, memory=lambda n: 4 * n * n, flops=lambda n: None, **limits):
        self.time, self.memory, self.flops, self.limits = time, memory, flops, limits

    def outline(self):
        limits = {"lengths": range(1, 1 << 20), "cuda": False, "free": 1 << 40} | self.limits
        return Outline("", ("forward",), limits["lengths"], limits["cuda"], limits["free"], "pass", [])

    def point(self, mode, length):
        return Point(length, self.seconds(mode, length), self.memory(length), self.flops(length))

    def seconds(self, mode, length):
        if length >= self.limits.get("fails_at", float("inf")):
            raise Ended("out of memory", f"out of memory at length {length}")
        return self.time(length)


def swept(gauge, **plan):
    return sweep(gauge, "forward", BenchPlan(**plan))


def lengths(curve):
    return [point.length for point in curve.points]


def noisy(factor, sigma, seed):
    draw = random.Random(seed)
    return Fake(lambda n: factor * 1e-8 * n * n * draw.lognormvariate(0, sigma))


def decide(pairs):
    """The gate's time comparison, where each round gets the next pair of gauges."""
    rounds = iter(pairs)
    return compare_times(lambda: nullcontext(next(rounds)), {"forward": 256})[0]


@pytest.mark.parametrize(("power", "order"), [(0, "constant"), (1, "linear"), (2, "quadratic"), (3, "worse")])
def test_a_power_law_gets_its_exponent_and_class(power, order):
    growth = fit(LENGTHS, [n**power for n in LENGTHS])
    assert (growth.low, growth.exponent, growth.high) == pytest.approx((power,) * 3)
    assert growth.order == order


@pytest.mark.parametrize(
    "arguments",
    [([1, 2], [1, 4]), ([1, 2, 4], [1, 9, 8]), ([1, 2, 4], [1, 4, 16], 0.5), ([100, 101, 102], [100, 101, 102])],
    ids=["two lengths", "bent", "noisy", "lengths too close"],
)
def test_weak_evidence_is_unclear(arguments):
    assert fit(*arguments).order == "unclear"


def test_only_the_longest_lengths_are_fitted():
    curve = swept(Fake(lambda n: 1e-9 * (n * n + 512 * n)), lengths=(16, 64, 256, 2048, 4096, 8192))
    assert curve.growth["time"].exponent == pytest.approx(math.log(4 * 8704 / 2560, 4))


def test_attention_overtakes_where_the_two_terms_are_equal():
    points = [Point(n, 1e-9 * (n * n + 300 * n + 5000), 1, n * n + 512 * n) for n in LENGTHS]
    assert crossovers(points, "forward") == {"flops": 512, "time": 300}
    steps = [Point(n, 1e-9 * (n + 700), 1, n + 400) for n in LENGTHS]
    assert crossovers(steps, "decode") == {"flops": 400, "time": 700}


@pytest.mark.parametrize("flops", [lambda n: n * n, lambda n: 256 * n - 8000])
def test_one_kind_of_term_has_no_crossover(flops):
    assert crossovers([Point(n, 1e-9 * (n * n + 99 * n), 1, flops(n)) for n in LENGTHS], "forward") == {}


@pytest.mark.parametrize(
    ("limits", "limit", "longest"),
    [
        ({"fails_at": 1024}, "out of memory", 512),
        ({"lengths": range(1, 601)}, "maximum length", 512),
        ({"lengths": range(1, 65)}, "maximum length", 64),
        ({"lengths": range(100, 1201, 100)}, "maximum length", 1100),
        ({"free": 8 << 20}, "memory budget", 512),
        ({}, "time budget", 4096),
        ({"cuda": True, "free": 1, "fails_at": 8192}, "out of memory", 4096),
    ],
)
def test_a_limit_ends_the_curve_and_keeps_its_points(limits, limit, longest):
    curve = swept(Fake(**limits))
    assert (curve.limit, lengths(curve)[-1], curve.growth["time"].order) == (limit, longest, "quadratic")


def test_chosen_lengths_have_no_time_budget_unless_one_is_given():
    slow = Fake(lambda n: n * n * 1.0)
    assert lengths(swept(slow, lengths=LENGTHS)) == list(LENGTHS)
    assert lengths(swept(slow, lengths=LENGTHS, budget=1)) == list(LENGTHS[:3])


def test_the_budget_stretches_until_attention_dominates():
    assert lengths(swept(Fake(flops=lambda n: n * n + 2048 * n)))[-1] == 8192
    assert lengths(swept(Fake(flops=lambda n: n * n + 512 * n)))[-1] == 4096


def test_the_sign_test_bounds_of_thirty_pairs_are_the_ninth_from_each_end():
    assert Ratio.of(range(1, 31)) == Ratio(15.5, 9, 22)  # 8 or fewer heads in 30 tosses: 0.8%; 9 or fewer: 2.1%


@pytest.mark.parametrize(("factor", "outcome"), [(0.5, "ok"), (1, "ok"), (1.1, "regression"), (2, "regression")])
def test_the_gate_sees_ten_percent_through_noise(factor, outcome):
    for seed in range(50):
        comparison = decide([(noisy(factor, 0.04, seed), noisy(1, 0.04, ~seed))] * MOST_ROUNDS)
        assert comparison.outcome == outcome
        assert comparison.ratio == pytest.approx(factor, rel=0.04)


def test_one_unlucky_process_decides_nothing():
    even, slow = (Fake(), Fake()), (noisy(1.2, 0, 0), Fake())
    assert decide([slow, even, even]).outcome == "ok"
    assert decide([even, slow, slow]).outcome == "regression"


def test_heavy_noise_is_called_so():
    comparison = decide([(noisy(1.05, 1, 1), noisy(1, 1, 2))] * MOST_ROUNDS)
    assert comparison.outcome == "unclear"
    assert "too noisy" in comparison.reason


@pytest.mark.parametrize(
    ("new", "old", "alarms"),
    [
        (Fake(), Fake(), []),
        (Fake(memory=lambda n: 4 * n * n + 100 * n), Fake(), ["memory"]),
        (Fake(), Fake(memory=lambda n: 1e5 * n), ["memory growth"]),
        (Fake(), Fake(time=lambda n: 1e-4 * n), ["time growth"]),
        (Fake(time=lambda n: 1e-4 * n), Fake(), []),
        (Fake(time=lambda n: 1e-7 * n**1.42), Fake(time=lambda n: 1e-7 * n**1.38), []),
        (Fake(fails_at=1024), Fake(), ["reach"]),
        (Fake(), Fake(fails_at=1024), []),
    ],
)
def test_what_else_is_a_regression(new, old, alarms):
    found = compare_curves("forward", swept(new, lengths=LENGTHS), swept(old, lengths=LENGTHS))
    assert [comparison.quantity for comparison in found if comparison.outcome != "ok"] == alarms


@pytest.mark.parametrize(("chosen", "length"), [(False, 1024), (True, 4096)])
def test_time_is_compared_at_the_longest_quick_length_or_the_longest_chosen(chosen, length):
    curves = {"forward": swept(Fake())}
    assert gate(curves, curves, lambda: nullcontext((Fake(), Fake())), chosen)[0].length == length


def test_a_mode_that_vanished_is_a_regression():
    (found,) = gate({}, {"decode": swept(Fake())}, None, lengths_chosen=False)
    assert (found.mode, found.quantity, found.outcome) == ("decode", "reach", "regression")
