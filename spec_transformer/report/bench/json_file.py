"""The JSON report of `bench`. Later releases may add fields, and never change or drop one."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...data.bench import MODES, BenchReport, Ceilings, Curve, GateResult, Growth, Measured, Point
from ..stored import FORMAT, from_fields, read_stored


def to_json(report: BenchReport) -> dict[str, Any]:
    data = asdict(report) | {"targets": [_target_to_json(target) for target in report.targets]}
    return {"format": FORMAT, "verdict": report.verdict, **data}


def _target_to_json(target: Measured) -> dict[str, Any]:
    """The forward curve stands in the target itself, and the others under `modes`."""
    data = asdict(target)
    del data["curves"]
    curves = {mode: _curve_to_json(curve) for mode, curve in target.curves.items()}
    forward = curves.pop("forward", _curve_to_json(Curve()))
    return {"target": target.target, "verdict": target.verdict, **data, **forward, "modes": curves}


def _curve_to_json(curve: Curve) -> dict[str, Any]:
    data = asdict(curve)
    for growth in data["growth"].values():
        growth["class"] = growth.pop("order")  # no field can have the name `class`
    return data


def read_report(path: Path) -> BenchReport:
    return read_stored(path, "bench", _report_from_json)


def _report_from_json(data: dict[str, Any]) -> BenchReport:
    targets = [_target_from_json(target) for target in data["targets"]]
    ceilings = from_fields(Ceilings, data["ceilings"]) if data.get("ceilings") else None
    return from_fields(BenchReport, data, targets=targets, ceilings=ceilings)


def _target_from_json(data: dict[str, Any]) -> Measured:
    stored = {"forward": data, **data.get("modes", {})}
    curves = {mode: _curve_from_json(stored[mode]) for mode in MODES if mode in stored}
    tried = {mode: curve for mode, curve in curves.items() if curve.points or curve.limit}
    gate = [from_fields(GateResult, result) for result in data.get("gate", [])]
    return from_fields(Measured, data, curves=tried, gate=gate)


def _curve_from_json(data: dict[str, Any]) -> Curve:
    points = [from_fields(Point, point) for point in data["points"]]
    if any(point.length <= 0 or point.seconds <= 0 for point in points):
        raise TypeError("a point's length and seconds must be above 0")
    growth = Curve().growth
    for quantity, fitted in data["growth"].items():
        growth[quantity] = from_fields(Growth, fitted | {"order": fitted["class"]})
    return from_fields(Curve, data, points=points, growth=growth)
