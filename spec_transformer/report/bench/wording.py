"""The words and the tables that every format of the bench report shares."""

from collections.abc import Iterator
from typing import NamedTuple

from ...data.bench import MODES, BenchReport, Ceilings, Curve, GateResult, Growth, Measured, Mode, Point

TITLE = "Cost against length"
MARKS = {"fail": "FAILS CONFORMANCE", "error": "CONFORMANCE UNKNOWN"}
OUTCOMES = {"ok": "ok", "regression": "REGRESSION", "unclear": "CANNOT TELL"}
QUANTITIES = {"time": "time", "memory": "memory", "flops": "FLOPs"}
EMPTY = "-"
ROUNDS_TO_1000 = 999.5  # at three significant digits
METHOD = (
    "Time is the median of at least five timings after a warm-up, on random inputs with batch 1. On the CPU it is the "
    "wall time of one thread, less any wait for a core. On CUDA it is taken with events, after flushing the L2 cache.",
    "Peak memory is what the call allocates above its inputs and weights. FLOPs are those of matrix products, "
    "convolutions and fused attention, at two for each multiply-add. Both are counted, not timed.",
    "An exponent is the log-log slope over the longest three lengths, give or take two standard errors. Up to 0.4 is "
    "constant, up to 1.4 linear, and up to 2.6 quadratic. Attention overtakes the rest at the length where the two "
    "highest terms of a fitted polynomial are equal.",
    "Rates are at the longest length. Bytes are the inputs and weights once and every allocation once, which is an "
    "estimate of the traffic. The ceilings are the device's best matrix product and its best large copy.",
)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def seconds(value: float) -> str:
    return _scaled(value * 1e6, ("us", "ms", "s"))


def size(value: float) -> str:
    return _scaled(value, ("B", "kB", "MB", "GB", "TB"))


def flops(value: float | None) -> str:
    return _scaled(value, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP")) if value else EMPTY


def _scaled(value: float, units: tuple[str, ...]) -> str:
    """Three significant digits, in the first unit that holds them. Each unit is 1000 times the one before."""
    for power, unit in enumerate(units):
        scaled = value / 1000**power
        if scaled < ROUNDS_TO_1000:
            return f"{scaled:.3g} {unit}"
    return f"{scaled:.0f} {unit}"


def growth(fitted: Growth) -> str:
    """Such as `quadratic, n^1.98 ± 0.04`."""
    if fitted.exponent is None:
        return fitted.order
    text = f"{fitted.order}, n^{fitted.exponent:z.2f}"
    margin = 0 if fitted.high is None else round(fitted.high - fitted.exponent, 2)
    return f"{text} ± {margin:.2f}" if margin else text


def label(target: Measured) -> str:
    """A target's name, which carries its failure wherever it goes."""
    return f"[{MARKS[target.conformance]}] {target.target}" if target.conformance in MARKS else target.target


def heading(target: Measured) -> str:
    """What stands over a target's problems and its gate."""
    return f"{target.target} against {target.against}" if target.against else target.target


def what_ran(target: Measured) -> str:
    """How the target was built and called, and that it was checked first."""
    return f"{target.built}; conforms" if target.conformance == "pass" else target.built


def problems(target: Measured) -> list[str]:
    """Why the target's figures are no result."""
    found = []
    if mark := MARKS.get(target.conformance):
        found += [f"{mark}: {finding}" for finding in target.findings or ["see `spec-transformer check`"]]
    if target.error:
        found.append(f"ERROR: {target.error}")
    return found


def gate_result(result: GateResult) -> str:
    return f"{MODES[result.mode]}, {result.quantity}: {result.reason}"


def setting(report: BenchReport) -> dict[str, str]:
    """The hardware, versions and ceilings."""
    best = report.ceilings
    if not best:
        return report.machine
    return report.machine | {"ceilings": f"{flops(best.flops_per_second)}/s, {size(best.bytes_per_second)}/s"}


def caption(report: BenchReport) -> str:
    """The setting in a few words."""
    words = [report.machine[key] for key in ("hardware", "dtype") if key in report.machine]
    if "torch" in report.machine:
        words.append(f"torch {report.machine['torch']}")
    return ", ".join(words)


def conclusions(curve: Curve) -> Iterator[str]:
    """What one curve shows, in short lines."""
    if curve.points:
        fitted = [key for key in QUANTITIES if curve.growth[key] != Growth()]
        fits = [f"{QUANTITIES[key]}: {growth(curve.growth[key])}" for key in fitted]
        yield "; ".join(fits) or "growth: unclear, since a fit needs three lengths"
        if overtakes := _crossover(curve):
            yield f"attention overtakes the other terms at length {overtakes}"
        if curve.points[-1].length < 2 * curve.crossover.get("flops", 0):
            yield "these lengths end before attention dominates, so longer ones will grow faster"
    if curve.reason:
        yield f"stopped: {curve.reason}"


def _crossover(curve: Curve) -> str:
    """Where attention overtakes the other terms."""
    places = []
    for quantity in ("flops", "time"):
        if length := curve.crossover.get(quantity):
            remark = " (extrapolated)" if length > curve.points[-1].length else ""
            places.append(f"{length} in {QUANTITIES[quantity]}{remark}")
    return ", ".join(places)


def point_table(curve: Curve, ceilings: Ceilings | None) -> Table:
    return _table(
        [
            {
                "Length": str(point.length),
                "Time": seconds(point.seconds),
                "Peak memory": size(point.peak_bytes),
                "FLOPs": flops(point.flops),
                **_rates(point, ceilings),
            }
            for point in curve.points
        ]
    )


def summary_table(report: BenchReport, mode: Mode) -> Table:
    """A row for each target. Time and peak are at the longest length that all reached."""
    curves = report.curves(mode)
    lengths = [{point.length for point in curve.points} for _, curve in curves]
    shared = max(set.intersection(*lengths), default=None)
    rows = []
    for target, curve in curves:
        row = {
            "Target": label(target),
            "Time grows": growth(curve.growth["time"]),
            "Memory grows": growth(curve.growth["memory"]),
        }
        for point in curve.points:
            if point.length == shared:
                row[f"Time at {shared}"] = seconds(point.seconds)
                row[f"Peak at {shared}"] = size(point.peak_bytes)
        row["Longest"] = str(curve.points[-1].length)
        row |= _rates(curve.points[-1], report.ceilings)
        row["Attention overtakes at"] = _crossover(curve) or EMPTY
        rows.append(row)
    return _table(rows)


def _table(rows: list[dict[str, str]]) -> Table:
    """From rows that all have the same titles. A column with nothing in it is left out."""
    header = [title for title in rows[0] if any(row[title] != EMPTY for row in rows)]
    return Table(header, [[row[title] for title in header] for row in rows])


def _rates(point: Point, ceilings: Ceilings | None) -> dict[str, str]:
    """Two cells: the FLOP/s and the bytes/s that were achieved, each with its share of the ceiling."""
    best = ceilings or Ceilings(0, 0)
    flop_rate = (point.flops or 0) / point.seconds
    byte_rate = point.moved_bytes / point.seconds
    return {
        "FLOP/s (of ceiling)": _rate(flops(flop_rate), flop_rate, best.flops_per_second),
        "Bytes/s (of ceiling)": _rate(size(byte_rate), byte_rate, best.bytes_per_second),
    }


def _rate(amount: str, rate: float, ceiling: float) -> str:
    if not rate:
        return EMPTY
    return f"{amount}/s ({rate / ceiling:.0%})" if ceiling else f"{amount}/s"
