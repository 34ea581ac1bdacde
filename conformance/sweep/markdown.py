"""The sweep's summary and its list of findings, in Markdown."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from .results import Finding, Run, Sweep


def summary(sweep: Sweep) -> str:
    counts = [
        (group, verdicts.total(), verdicts["pass"], verdicts["fail"], verdicts["error"])
        for group, verdicts in sweep.verdicts_by_group().items()
    ]
    untriaged = [(run.id, text) for run in sweep.runs for text in run.untriaged]
    return _document(
        "# Architectures",
        f"{sweep.summary} Versions: {sweep.setting}.",
        "[architectures.html](architectures.html) has every check of every entry, and [findings.md](findings.md) "
        "explains the failures. `nox -s sweep` writes all three.",
        _table(("group", "entries", "pass", "fail", "no verdict"), counts),
        "## Untriaged",
        _table(("run", "what was seen"), untriaged),
        "## Not built or not called",
        _table_by_reason(sweep, lambda run: [run.excuse] if run.excuse else []),
        "## Declared variants",
        _table_by_reason(sweep, lambda run: run.variants),
    )


def findings(sweep: Sweep) -> str:
    blocks = [
        "# Findings",
        f"Failures of the [sweep](architectures.md) with {sweep.setting}.",
        f"{sweep.tally} The classes are model-labelled.",
        "Each script uses the library alone, prints what it measures, and exits with an error if that has changed.",
    ]
    for kind, found in sweep.findings_by_kind().items():
        blocks += [f"## {kind.heading}", kind.meaning, *(_section(sweep, finding) for finding in found)]
    return _document(*blocks)


def _section(sweep: Sweep, finding: Finding) -> str:
    runs = [run for run in sweep.runs if finding.shows_in(run)]
    checks = [f"`{problem.check}`" for run in runs for problem in run.problems if problem.finding == finding.id]
    evidence = f"Fails {_listed(checks)} in: {_listed(run.name for run in runs)}."
    if finding.script:
        evidence += f" Script: [{finding.script}]({finding.script})."
    return "\n\n".join(filter(None, [f"### {finding.title}", finding.explanation, finding.basis, evidence]))


def _table_by_reason(sweep: Sweep, reasons: Callable[[Run], list[str]]) -> str:
    names_by_reason = defaultdict(list)
    for run in sweep.runs:
        for reason in reasons(run):
            names_by_reason[reason].append(run.name)
    return _table(("entries", "reason"), [(_listed(names), reason) for reason, names in names_by_reason.items()])


def _listed(words: Iterable[str]) -> str:
    """Each word once, in order."""
    return ", ".join(dict.fromkeys(words))


def _table(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> str:
    if not rows:
        return "None."
    rule = ("---",) * len(header)
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in (header, rule, *rows))


def _cell(value: object) -> str:
    """On one line, and with nothing that would end the cell or begin a tag or a link."""
    return re.sub(r"([|<\[])", r"\\\1", " ".join(str(value).split()))


def _document(*blocks: str) -> str:
    return "\n\n".join(blocks) + "\n"
