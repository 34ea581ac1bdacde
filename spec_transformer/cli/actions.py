"""Talk to GitHub Actions. Anywhere else, these functions do nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data.results import Report
from ..report import github
from ..report.files import append
from .console import say


@contextmanager
def commands_paused() -> Iterator[None]:
    """GitHub obeys a line such as `::error::` wherever it comes from. Turn that off while targets' text is printed."""
    if not _on_github():
        yield
        return
    token = secrets.token_hex(16)  # whoever knows it can turn commands on again
    say(f"::stop-commands::{token}")
    try:
        yield
    finally:
        say(f"::{token}::")


def publish(report: Report) -> None:
    """Annotate the faulty lines, and add the report to the job's summary."""
    if not _on_github():
        return
    for command in github.annotations(report, Path(os.environ.get("GITHUB_WORKSPACE", "."))):
        say(command)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        append(Path(summary), github.job_summary(report))


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"
