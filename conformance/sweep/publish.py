"""Write the reports from a folder of results: python -m conformance.sweep.publish RESULTS REPORTS."""

import sys
from pathlib import Path

from spec_transformer.report import matrix_markdown, matrix_page
from spec_transformer.report.files import write_atomically
from spec_transformer.report.matrix import Matrix

from . import store
from .entries import entries, versions
from .triage import FINDINGS, triaged


def publish(results: Path, reports: Path) -> None:
    records, wanted = store.load(results), [entry.id for entry in entries()]
    if missing := [id for id in wanted if id not in records]:
        sys.exit(f"{results} lacks {len(missing)} of {len(wanted)} runs, such as {missing[0]}. Run the sweep again.")
    matrix = Matrix([triaged(store.decode(records[id])) for id in wanted], [], versions())
    for finding in FINDINGS:
        if matrix.showing(finding):
            matrix.findings.append(finding)
        else:
            print(f"No run shows {finding.id} any more. Take it out of triage.toml.")
    write_atomically(reports / "architectures.html", matrix_page.to_html(matrix))
    write_atomically(reports / "architectures.md", matrix_markdown.summary(matrix))
    write_atomically(reports / "findings.md", matrix_markdown.findings(matrix))
    print(matrix.summary)


if __name__ == "__main__":
    publish(*map(Path, sys.argv[1:]))
