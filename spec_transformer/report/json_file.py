"""The JSON report, format 1. It holds nothing that differs between two runs of the same code."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from ..data.errors import NoVerdict
from ..data.profile import Entry, Profile
from ..data.results import Picture, Report, Result, Status, TargetReport

FORMAT = 1
ALWAYS = ("id", "status", "part", "reason", "cause", "cases")
WHEN_SET = ("part_type", "file", "line", "case", "picture", "follows", "arguments", "replay", "waiver")
REMAKE = "Write one with `spec-transformer check --json FILE`."


def to_json(report: Report) -> dict[str, Any]:
    data = {
        "format": FORMAT,
        "verdict": report.verdict,
        "notes": report.notes,
        "targets": [_target_data(target) for target in report.targets],
    }
    return json.loads(json.dumps(data, default=str), parse_constant=str)  # NaN and Infinity become text


def read_report(path: Path) -> Report:
    """A report of this or any earlier release. Fields that it does not know are passed over."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise NoVerdict(f"Cannot read the baseline {path}: {error.strerror}. {REMAKE}") from error
    except ValueError as error:
        raise NoVerdict(f"The baseline {path} is not JSON: {error}. {REMAKE}") from error
    try:
        if data["format"] != FORMAT:
            raise NoVerdict(f"The baseline {path} has format {data['format']!r}; this release reads {FORMAT}. {REMAKE}")
        if not data["targets"]:
            raise TypeError("it holds no target")
        return Report([_target(target) for target in _expect(data["targets"], list)], data.get("notes", []))
    except (AttributeError, KeyError, TypeError) as error:
        flaw = f"{error} is missing" if isinstance(error, KeyError) else error
        raise NoVerdict(f"The baseline {path} is not a report of `check`: {flaw}. {REMAKE}") from error


def _target_data(target: TargetReport) -> dict[str, Any]:
    optional = {"built": target.built, "error": target.error, "notes": target.notes}
    return {
        "target": target.target,
        "kind": target.kind,
        "verdict": target.verdict,
        **{key: value for key, value in optional.items() if value},
        "profile": {key: asdict(entry) for key, entry in sorted(target.profile.items())},
        "results": [
            {key: result[key] for key in ALWAYS + WHEN_SET if key in ALWAYS or result[key]}
            for result in map(asdict, target.results)
        ],
    }


def _target(data: dict[str, Any]) -> TargetReport:
    return TargetReport(
        _expect(data["target"], str),
        profile=Profile({key: Entry(entry["value"], entry["origin"]) for key, entry in data["profile"].items()}),
        results=[_result(result) for result in _expect(data["results"], list)],
        **{key: data[key] for key in ("kind", "built", "error", "notes") if key in data},
    )


def _result(data: dict[str, Any]) -> Result:
    if data["status"] not in get_args(Status):
        raise TypeError(f"{data['status']!r} is no status")
    _expect(data["id"], str)
    fields = {key: data[key] for key in ALWAYS + WHEN_SET if data.get(key) is not None}
    if picture := fields.get("picture"):
        fields["picture"] = Picture(picture["axes"], picture["expected"], picture["observed"])
    return Result(**fields)


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} stands where a {kind.__name__} belongs")
    return value
