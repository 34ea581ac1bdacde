"""The JSON report of `check`. It holds nothing that differs between two runs of the same code."""

import json
from collections.abc import Container
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.profile import Entry, Profile
from ..data.results import LineCoverage, Picture, Report, Result, TargetReport, Unchecked
from .stored import FORMAT, from_fields, read_stored

ALWAYS = ("id", "status", "part", "reason", "cause", "cases")
WHEN_SET = ("part_type", "file", "line", "case", "picture", "follows", "arguments", "replay", "waiver", "unearned")


def to_json(report: Report) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "verdict": report.verdict,
        "notes": report.notes,
        "targets": [target_to_json(target) for target in report.targets],
    }


def target_to_json(target: TargetReport) -> dict[str, Any]:
    optional = {"built": target.built, "error": target.error, "notes": target.notes}
    return {
        "target": target.target,
        "kind": target.kind,
        "verdict": target.verdict,
        **{key: value for key, value in optional.items() if value},
        "profile": _strict({key: asdict(entry) for key, entry in sorted(target.profile.items())}),
        "results": [result_to_json(result) for result in target.results],
        **({"unchecked": list(map(asdict, target.unchecked))} if target.coverage else {}),
        **({"coverage": asdict(target.coverage)} if target.coverage else {}),
    }


def result_to_json(result: Result) -> dict[str, Any]:
    fields = asdict(result)
    kept = [*ALWAYS, *(key for key in WHEN_SET if fields[key])]
    elsewhere = {"elsewhere": list(map(result_to_json, result.elsewhere))} if result.elsewhere else {}
    return _strict({key: fields[key] for key in kept}) | elsewhere


def read_report(path: Path, wanted: Container[str] | None = None) -> Report:
    """A stored report, with all its targets or with the wanted ones. The others cost almost nothing to pass over."""

    def parse(data: dict[str, Any]) -> Report:
        if not data["targets"]:
            raise TypeError("it holds no target")
        kept = [target for target in data["targets"] if wanted is None or target["target"] in wanted]
        return from_fields(Report, data, targets=[_target_from_json(target) for target in kept])

    return read_stored(path, "check", parse)


def _strict(data: dict[str, Any]) -> dict[str, Any]:
    """The data, with text in place of whatever strict JSON cannot hold, such as NaN."""
    return json.loads(json.dumps(data, default=str), parse_constant=str)


def _target_from_json(data: dict[str, Any]) -> TargetReport:
    profile = Profile({key: Entry(entry["value"], entry["origin"]) for key, entry in data["profile"].items()})
    results = [_result_from_json(result) for result in data["results"]]
    unchecked = [from_fields(Unchecked, entry) for entry in data.get("unchecked", [])]
    coverage = from_fields(LineCoverage, data["coverage"]) if "coverage" in data else None
    return from_fields(TargetReport, data, profile=profile, results=results, unchecked=unchecked, coverage=coverage)


def _result_from_json(data: dict[str, Any]) -> Result:
    given = {key: value for key, value in data.items() if value is not None}
    picture = from_fields(Picture, given["picture"]) if "picture" in given else None
    elsewhere = [_result_from_json(other) for other in given.get("elsewhere", [])]
    return from_fields(Result, given, picture=picture, elsewhere=elsewhere)
