"""What GitHub Actions shows: annotations on the faulty lines, and a job summary."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..data.results import Report, Result
from . import describe
from .text import visible


def annotations(report: Report, workspace: Path) -> Iterator[str]:
    """One workflow command for each headline, target without a verdict, and note."""
    for target in report.targets:
        for result, followers in describe.headlines(target):
            if result.status != "xfail":
                where = _location(result, workspace)
                yield _command("error", _details(result, followers), **where, title=f"{result.id}: {target.target}")
        if error := describe.no_verdict(target):
            yield _command("error", error, title=f"No verdict: {target.target}")
    for note in describe.all_notes(report):
        yield _command("warning", note, title="spec-transformer")


def job_summary(report: Report) -> str:
    """Markdown in which all that comes from the user stands in code spans and blocks."""
    lines = [f"## spec-transformer: {report.verdict}", "", "| Target | Verdict | Checks |", "|---|---|---|"]
    for target in report.targets:
        name = _span(target.target).replace("|", "\\|")
        lines.append(f"| {name} | {target.verdict} | {describe.tally([target])} |")
    for target in report.targets:
        problems = [f"{lead.status.upper()} {_details(lead, rest)}" for lead, rest in describe.headlines(target)]
        problems += filter(None, [describe.no_verdict(target)])
        if problems:
            lines += ["", f"### {_span(target.target)}", *map(_block, problems)]
    if notes := describe.all_notes(report):
        lines += ["", "### Notes", *map(_block, notes)]
    return "\n".join([*lines, ""])


def _details(result: Result, followers: list[Result]) -> str:
    return f"{describe.plain(result)}\n{describe.also(followers)}".strip()


def _location(result: Result, workspace: Path) -> dict[str, object]:
    """GitHub wants a path from the repository's root, whatever folder the step runs in."""
    file, root = Path(result.file), workspace.resolve()
    if not (file.is_file() and file.resolve().is_relative_to(root)):
        return {}
    return {"file": file.resolve().relative_to(root).as_posix(), "line": result.line}


def _command(level: str, message: str, **properties: object) -> str:
    pairs = ",".join(f"{key}={_encoded(visible(value), '%:,')}" for key, value in properties.items())
    return f"::{level} {pairs}::" + _encoded(visible(message, lines=True), "%\n")


def _encoded(text: str, special: str) -> str:
    return "".join(f"%{ord(char):02X}" if char in special else char for char in text)


def _fence(text: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    return f"{_fence(text)} {visible(text)} {_fence(text)}"


def _block(text: str) -> str:
    return f"\n{_fence(text)}text\n{visible(text, lines=True)}\n{_fence(text)}"
