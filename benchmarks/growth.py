"""Are quadratic, windowed and linear attention classed rightly in every sweep?

Each sweep is the default forward sweep, in a new worker. Every ordered pair of sweeps of one workload also goes
through the gate's rules for reach, memory and growth, which must stay quiet.
"""

import argparse
from itertools import permutations
from pathlib import Path

from spec_transformer.bench.gate import compare_curves
from spec_transformer.bench.protocol import Recipe
from spec_transformer.bench.sweep import sweep
from spec_transformer.data.bench import BenchPlan, Curve
from spec_transformer.runner.bench_gauge import RemoteGauge

from .record import record

EXPECTED = {"plain": "quadratic", "sliding-window": "linear", "linear": "linear"}
PLAIN_EXPONENT, TOLERANCE = 2.0, 0.15


def summarise(curves: list[Curve], expected: str) -> dict:
    exponents = [curve.growth["time"].exponent or 0 for curve in curves]
    alarms = [any(c.outcome != "ok" for c in compare_curves("forward", *pair)) for pair in permutations(curves, 2)]
    return {
        "sweeps": len(curves),
        **{f"{kind} right": sum(c.growth[kind].order == expected for c in curves) for kind in ("time", "memory")},
        "time exponent": [round(min(exponents), 3), round(max(exponents), 3)],
        "gated pairs": len(alarms),
        "false alarms": sum(alarms),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("reports/bench-growth.json"))
    options = parser.parse_args()
    plan = BenchPlan(device=options.device)
    curves: dict[str, list[Curve]] = {name: [] for name in EXPECTED}
    for _ in range(options.sweeps):
        with RemoteGauge(plan) as gauge:
            for name in EXPECTED:
                curves[name].append(sweep(gauge.load(Recipe.standard(name)), "forward", plan))
    summary = {name: summarise(curves[name], expected) for name, expected in EXPECTED.items()}
    met = all(row["time right"] == row["memory right"] == options.sweeps for row in summary.values())
    met &= all(abs(exponent - PLAIN_EXPONENT) <= TOLERANCE for exponent in summary["plain"]["time exponent"])
    runs = [
        {"workload": name, "longest": curve.points[-1].length}
        | {kind: round(curve.growth[kind].exponent or 0, 3) for kind in ("time", "memory")}
        for name in EXPECTED
        for curve in curves[name]
    ]
    return record(options.out, summary, runs, plan, met)


if __name__ == "__main__":
    raise SystemExit(main())
