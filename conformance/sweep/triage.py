"""Matching what a run saw with the explanations in triage.toml."""

import tomllib
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from .results import KINDS, Finding, Run

TRIAGE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
FINDINGS = [Finding(id, kind, **fields) for kind in KINDS for id, fields in TRIAGE.get(kind, {}).items()]


def triaged(run: Run) -> Run:
    """The run with its explanations. Each covers the entries and checks that it names, and nothing else."""
    problems = [replace(problem, finding=_finding_for(run, problem.check)) for problem in run.problems]
    return replace(run, problems=problems, excuse=_excuse_for(run) if run.offered else "")


def _finding_for(run: Run, check: str) -> str:
    for finding in FINDINGS:
        if _is_among(run, finding.entries) and check in finding.checks:
            return finding.id
    return ""


def _excuse_for(run: Run) -> str:
    for excuse in TRIAGE["not_run"]:
        if _is_among(run, excuse["entries"]) and excuse["error"] in run.error:
            return excuse["reason"]
    return ""


def _is_among(run: Run, entries: list[str]) -> bool:
    """An entry is named as NAME, or by a pattern over GROUP/NAME/PATH."""
    return any(entry == run.name or fnmatchcase(run.id, entry) for entry in entries)
