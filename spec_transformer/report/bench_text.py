"""The wording and the tables that every format of the bench report shares."""

from collections.abc import Iterator

from ..data.bench import MODES, BenchReport, Ceilings, Comparison, Curve, Growth, Measured, Mode, Point

MARKS = {"fail": "FAILS CONFORMANCE", "error": "CONFORMANCE UNKNOWN"}
OUTCOMES = {"ok": ("pass", "ok"), "regression": ("fail", "REGRESSION"), "unclear": ("error", "CANNOT TELL")}
NONE = "-"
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


def scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    """Three significant digits, in the largest unit that fits."""
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / base, power + 1
    return f"{value:.3g} {units[power]}" if value < 999.5 else f"{value:.0f} {units[power]}"


def seconds(value: float) -> str:
    return scaled(value * 1e6, 1000, ("us", "ms", "s"))


def size(value: float) -> str:
    return scaled(value, 1000, ("B", "kB", "MB", "GB", "TB"))


def flops(value: float | None) -> str:
    return scaled(value, 1000, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP")) if value else NONE


def growth(fitted: Growth) -> str:
    """Such as `quadratic, n^1.98 ± 0.04`."""
    if fitted.exponent is None:
        return fitted.order
    margin = "" if fitted.high is None else f" ± {fitted.high - fitted.exponent:.2f}"
    return f"{fitted.order}, n^{round(fitted.exponent, 2) + 0:.2f}{margin.removesuffix(' ± 0.00')}"


def label(target: Measured) -> str:
    """A target's name, which carries its failure wherever it goes."""
    return f"[{MARKS[target.conformance]}] {target.target}" if target.conformance in MARKS else target.target


def rates(point: Point, ceilings: Ceilings | None) -> list[str]:
    """Achieved FLOP/s and bytes/s, each with its share of the ceiling."""
    best = (ceilings.flops_per_second, ceilings.bytes_per_second) if ceilings else (0, 0)
    cells = []
    for amount, show, most in zip((point.flops, point.moved_bytes), (flops, size), best, strict=True):
        rate = (amount or 0) / point.seconds
        cells.append(f"{show(rate)}/s" + (f" ({rate / most:.0%})" if most else "") if rate else NONE)
    return cells


def crossover(curve: Curve) -> str:
    """Where attention overtakes the other terms. Beyond the measured lengths it is an extrapolation."""
    units = {"flops": "in FLOPs", "time": "in time"}
    longest = max((point.length for point in curve.points), default=0)
    return ", ".join(
        f"{length} {unit}{' (extrapolated)' * (length > longest)}"
        for quantity, unit in units.items()
        if (length := curve.crossover.get(quantity))
    )


def point_table(curve: Curve, ceilings: Ceilings | None) -> tuple[list[str], list[list[str]]]:
    header = ["Length", "Time", "Peak memory", "FLOPs", "FLOP/s (of ceiling)", "Bytes/s (of ceiling)"]
    return header, [
        [str(p.length), seconds(p.seconds), size(p.peak_bytes), flops(p.flops), *rates(p, ceilings)]
        for p in curve.points
    ]


def curves(report: BenchReport, mode: Mode) -> list[tuple[Measured, Curve]]:
    """The targets that have points in this mode."""
    return [(target, curve) for target in report.targets if (curve := target.curves.get(mode)) and curve.points]


def modes(report: BenchReport) -> list[Mode]:
    return [mode for mode in MODES if curves(report, mode)]


def summary_table(report: BenchReport, mode: Mode) -> tuple[list[str], list[list[str]]]:
    """A row for each target, beginning with its label. Costs are at the longest length that all reached."""
    measured = curves(report, mode)
    shared = max(set.intersection(*({point.length for point in curve.points} for _, curve in measured)), default=0)
    columns: dict[str, list[str]] = {}
    for target, curve in measured:
        point = next((point for point in curve.points if point.length == shared), None)
        flop_rate, byte_rate = rates(curve.points[-1], report.ceilings)
        row = {
            "Target": label(target),
            "Time grows": growth(curve.growth["time"]),
            "Memory grows": growth(curve.growth["memory"]),
            f"Time at {shared}": seconds(point.seconds) if point else NONE,
            f"Peak at {shared}": size(point.peak_bytes) if point else NONE,
            "Longest": str(curve.points[-1].length),
            "FLOP/s (of ceiling)": flop_rate,
            "Bytes/s (of ceiling)": byte_rate,
            "Attention overtakes at": crossover(curve) or NONE,
        }
        for title, cell in row.items():
            columns.setdefault(title, []).append(cell)
    filled = {title: cells for title, cells in columns.items() if title == "Target" or set(cells) != {NONE}}
    return list(filled), [list(row) for row in zip(*filled.values(), strict=True)]


def conclusions(curve: Curve) -> Iterator[str]:
    """What one curve shows, in short lines."""
    names = {"time": "time", "memory": "memory", "flops": "FLOPs"}
    fits = [f"{name}: {growth(curve.growth[key])}" for key, name in names.items() if curve.growth[key] != Growth()]
    if curve.points:
        yield "; ".join(fits) or "growth: unclear, since a fit needs three lengths"
    if overtakes := crossover(curve):
        yield f"attention overtakes the other terms at length {overtakes}"
    if curve.points and 2 * curve.crossover.get("flops", 0) > curve.points[-1].length:
        yield "these lengths end before attention dominates, so longer ones will grow faster"
    if curve.reason:
        yield f"stopped: {curve.reason}"


def problems(target: Measured) -> list[str]:
    """Why the target's figures are no result."""
    mark = MARKS.get(target.conformance)
    found = [f"{mark}: {finding}" for finding in target.findings or ["see `spec-transformer check`"]] if mark else []
    return found + ([f"ERROR: {target.error}"] if target.error else [])


def compared(comparison: Comparison) -> str:
    return f"{MODES[comparison.mode]}, {comparison.quantity}: {comparison.reason}"


def setting(report: BenchReport) -> dict[str, str]:
    """The hardware, versions and ceilings."""
    if not (best := report.ceilings):
        return report.machine
    return report.machine | {"ceilings": f"{flops(best.flops_per_second)}/s, {size(best.bytes_per_second)}/s"}
