"""Are quadratic, windowed and linear attention classed rightly in every sweep?

Each sweep is the default forward sweep, in a new worker. Every ordered pair of sweeps of one workload also goes
through the gate's rules for reach, memory and growth, which must stay quiet.
"""

import argparse
from itertools import permutations
from pathlib import Path

from spec_transformer.bench.gate import compare_curves
from spec_transformer.bench.protocol import StandardRecipe
from spec_transformer.bench.sweep import sweep
from spec_transformer.data.bench import BenchPlan, Curve
from spec_transformer.runner.bench.gauge import RemoteGauge

from .record import record

EXPECTED = {"plain": "quadratic", "sliding-window": "linear", "linear": "linear"}
PLAIN_EXPONENT = 2.0
TOLERANCE = 0.15


def raises_alarm(new: Curve, old: Curve) -> bool:
    return any(result.outcome != "ok" for result in compare_curves("forward", new, old))


def single_run(name: str, curve: Curve) -> dict:
    exponents = {quantity: round(curve.growth[quantity].exponent or 0, 3) for quantity in ("time", "memory")}
    return {"workload": name, "longest": curve.points[-1].length, **exponents}


def summarise(curves: list[Curve], expected: str) -> dict:
    exponents = [curve.growth["time"].exponent or 0 for curve in curves]
    alarms = [raises_alarm(new, old) for new, old in permutations(curves, 2)]
    return {
        "sweeps": len(curves),
        "time right": sum(curve.growth["time"].order == expected for curve in curves),
        "memory right": sum(curve.growth["memory"].order == expected for curve in curves),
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
                curves[name].append(sweep(gauge.load(StandardRecipe(name)), "forward", plan))
    summary = {name: summarise(curves[name], expected) for name, expected in EXPECTED.items()}
    met = all(row["time right"] == row["memory right"] == options.sweeps for row in summary.values())
    met &= not any(row["false alarms"] for row in summary.values())
    met &= all(abs(exponent - PLAIN_EXPONENT) <= TOLERANCE for exponent in summary["plain"]["time exponent"])
    runs = [single_run(name, curve) for name in EXPECTED for curve in curves[name]]
    return record(options.out, summary, runs, plan, met)


if __name__ == "__main__":
    raise SystemExit(main())
