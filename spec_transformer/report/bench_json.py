"""The JSON report of `bench`, format 1. Later releases may add fields, and never change or drop one."""

import json
from dataclasses import asdict, fields
from math import isfinite
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from ..data.bench import MODES, BenchReport, Ceilings, Comparison, Curve, Growth, Measured, Point
from ..data.errors import NoVerdict

FORMAT = 1
REMAKE = "Write one with `spec-transformer bench --json FILE`."


def to_json(report: BenchReport) -> dict[str, Any]:
    data = asdict(report) | {"targets": [_target_data(target) for target in report.targets]}
    return {"format": FORMAT, "verdict": report.verdict, **data}


def _target_data(target: Measured) -> dict[str, Any]:
    """The forward curve stands in the target itself, and the others under `modes`."""
    data = asdict(target)
    del data["curves"]
    curves = {mode: _curve_data(curve) for mode, curve in target.curves.items()}
    forward = curves.pop("forward", _curve_data(Curve()))
    return {"target": target.target, "verdict": target.verdict, **data, **forward, "modes": curves}


def _curve_data(curve: Curve) -> dict[str, Any]:
    growth = {quantity: asdict(fitted) for quantity, fitted in curve.growth.items()}
    for fitted in growth.values():
        fitted["class"] = fitted.pop("order")
    return asdict(curve) | {"growth": growth}


def read_report(path: Path) -> BenchReport:
    """A report of this or any earlier release. Fields that it does not know are passed over."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise NoVerdict(f"Cannot read {path}: {error.strerror}. {REMAKE}") from error
    except ValueError as error:
        raise NoVerdict(f"{path} is not JSON: {error}. {REMAKE}") from error
    try:
        if data["format"] != FORMAT:
            raise NoVerdict(f"{path} has format {data['format']!r}, and this release reads {FORMAT}. Upgrade it.")
        ceilings = data.get("ceilings") and _build(Ceilings, data["ceilings"])
        return _build(BenchReport, data, targets=[_target(target) for target in data["targets"]], ceilings=ceilings)
    except (AttributeError, KeyError, TypeError) as error:
        flaw = f"{error} is missing" if isinstance(error, KeyError) else error
        raise NoVerdict(f"{path} is not a report of `bench`: {flaw}. {REMAKE}") from error


def _target(data: dict[str, Any]) -> Measured:
    found = {"forward": data, **data.get("modes", {})}
    curves = {mode: _curve(found[mode]) for mode in MODES if mode in found}
    curves = {mode: curve for mode, curve in curves.items() if curve.points or curve.limit}
    return _build(Measured, data, curves=curves, gate=[_build(Comparison, item) for item in data.get("gate", [])])


def _curve(data: dict[str, Any]) -> Curve:
    points = [_build(Point, point) for point in data["points"]]
    if any(point.length <= 0 or point.seconds <= 0 for point in points):
        raise TypeError("a point's length and seconds must be above 0")
    growth = {name: _build(Growth, fitted | {"order": fitted["class"]}) for name, fitted in data["growth"].items()}
    return _build(Curve, data, points=points, growth=Curve().growth | growth)


def _build(kind: Any, data: dict[str, Any], **built: Any) -> Any:
    """A dataclass from those entries of `data` that are its fields, each of the field's type."""
    given = {field.name: field.type for field in fields(kind) if field.name in data and field.name not in built}
    for name, annotation in given.items():
        if not _is(data[name], annotation):
            raise TypeError(f"{name} cannot be {data[name]!r}")
    return kind(**{name: data[name] for name in given}, **built)


def _is(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin is UnionType:
        return any(_is(value, option) for option in arguments)
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(_is(item, arguments[-1]) for item in items)
    return isinstance(value, int | float) and isfinite(value) if annotation is float else isinstance(value, annotation)
