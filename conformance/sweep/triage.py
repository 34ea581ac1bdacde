"""Matching what a run saw with the explanations in triage.toml."""

import tomllib
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from spec_transformer.report.matrix import Finding, Run

TRIAGE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
FINDINGS = [
    Finding(id, spec["title"], " ".join(spec["explanation"].split()), f"findings/{id}.py" * (kind == "finding"))
    for kind in ("finding", "false_alarm")
    for id, spec in TRIAGE.get(kind, {}).items()
]


def names(spec: dict, run: Run) -> bool:
    """An entry is named as NAME, or by a pattern over GROUP/NAME/PATH."""
    return any(pattern == run.name or fnmatchcase(run.id, pattern) for pattern in spec["entries"])


def triaged(run: Run) -> Run:
    """An explanation covers the entries and checks that it names, and nothing else."""
    known = {id: spec for id, spec in (TRIAGE["finding"] | TRIAGE.get("false_alarm", {})).items() if names(spec, run)}
    problems = [
        replace(problem, finding=next((id for id, spec in known.items() if problem.check in spec["checks"]), ""))
        for problem in run.problems
    ]
    excuses = [spec["reason"] for spec in TRIAGE["not_run"] if names(spec, run) and spec["error"] in run.error]
    return replace(run, problems=problems, excuse=next(iter(excuses), "") if run.offered else "")
