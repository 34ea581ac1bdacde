"""Write the reports from a folder of results: python -m conformance.sweep.publish RESULTS REPORTS."""

import sys
from pathlib import Path

from spec_transformer.report.files import write_atomically

from . import markdown, page, store
from .entries import entries, model_types, versions
from .results import Finding, Run, Sweep
from .triage import FINDINGS, triaged


def publish(results: Path, reports: Path) -> None:
    runs = _all_runs(results)
    sweep = Sweep(runs, _findings_shown(runs), versions(), len(model_types()))
    write_atomically(reports / "architectures.html", page.to_html(sweep))
    write_atomically(reports / "architectures.md", markdown.summary(sweep))
    write_atomically(reports / "findings.md", markdown.findings(sweep))
    print(sweep.summary)


def _all_runs(results: Path) -> list[Run]:
    records = store.load(results)
    wanted = [entry.id for entry in entries()]
    if missing := [id for id in wanted if id not in records]:
        sys.exit(f"{results} lacks {len(missing)} of {len(wanted)} runs, such as {missing[0]}. Run the sweep again.")
    return [triaged(store.decode(records[id])) for id in wanted]


def _findings_shown(runs: list[Run]) -> list[Finding]:
    shown = []
    for finding in FINDINGS:
        if any(finding.shows_in(run) for run in runs):
            shown.append(finding)
        else:
            print(f"No run shows {finding.id} any more. Take it out of triage.toml.")
    return shown


if __name__ == "__main__":
    publish(*map(Path, sys.argv[1:]))
