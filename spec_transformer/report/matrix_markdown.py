"""The sweep's summary and its list of findings, in Markdown."""

import re
from collections.abc import Iterable

from .matrix import Finding, Matrix, Run


def summary(matrix: Matrix) -> str:
    counts = [(group, n.total(), n["pass"], n["fail"], n["error"]) for group, n in matrix.tally().items()]
    lost: dict[str, list[Run]] = {}
    variants: dict[str, list[Run]] = {}
    for run in matrix.runs:
        if run.excuse:
            lost.setdefault(run.excuse, []).append(run)
        for variant in run.variants:
            variants.setdefault(variant, []).append(run)
    untriaged = [(run.id, text) for run in matrix.runs for text in run.untriaged]
    return _document(
        "# Architectures",
        f"{matrix.summary} Versions: {matrix.setting}.",
        "[architectures.html](architectures.html) has every check of every entry, and [findings.md](findings.md) "
        "explains the failures. `nox -s sweep` writes all three.",
        _table(("group", "entries", "pass", "fail", "no verdict"), counts),
        "## Untriaged",
        _table(("run", "what was seen"), untriaged),
        "## Not built or not called",
        _table(("entries", "reason"), [(_names(runs), reason) for reason, runs in lost.items()]),
        "## Declared variants",
        _table(("entries", "reason"), [(_names(runs), reason) for reason, runs in variants.items()]),
    )


def findings(matrix: Matrix) -> str:
    confirmed = [part for finding in matrix.findings if finding.script for part in _finding(matrix, finding)]
    false = [part for finding in matrix.findings if not finding.script for part in _finding(matrix, finding)]
    return _document(
        "# Findings",
        f"Failures of the [sweep](architectures.md) with {matrix.setting}.",
        "## Confirmed",
        "Each script uses the library alone, prints what it measures, and exits with an error if the fault is gone.",
        *confirmed,
        *(["## False alarms", "The code is right, and a check is wrong about it.", *false] if false else []),
    )


def _finding(matrix: Matrix, finding: Finding) -> list[str]:
    runs = matrix.showing(finding)
    checks = dict.fromkeys(f"`{p.check}`" for run in runs for p in run.problems if p.finding == finding.id)
    script = f" Script: [{finding.script}]({finding.script})." if finding.script else ""
    return [f"### {finding.title}", finding.explanation, f"Fails {', '.join(checks)} in: {_names(runs)}.{script}"]


def _names(runs: list[Run]) -> str:
    return ", ".join(dict.fromkeys(run.name for run in runs))


def _table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else "None."


def _cell(value: object) -> str:
    return re.sub(r"([|<\[])", r"\\\1", " ".join(str(value).split()))


def _document(*blocks: str) -> str:
    return "\n\n".join(blocks) + "\n"
