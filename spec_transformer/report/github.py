"""What GitHub Actions shows: annotations on the faulty lines, and a job summary."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..data.results import Report, Result, TargetReport
from . import describe
from .text import visible

MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
SHORTEST_FENCE = 3


def annotations(report: Report, workspace: Path) -> Iterator[str]:
    """One workflow command for each fault, target without a verdict, and note.

    GitHub shows only ten errors of a step, so a fault that fails several targets is given once.
    """
    faults = describe.Faults()
    for target in report.targets:
        for result, followers in describe.headlines(target):
            if result.status != "xfail" and not faults.shown_before(target, result):
                properties = {**_location(result, workspace), "title": f"{result.id}: {target.target}"}
                yield _command("error", describe.plain(result, followers), properties)
        if error := describe.no_verdict(target):
            yield _command("error", error, {"title": f"No verdict: {target.target}"})
    for note in describe.all_notes(report):
        yield _command("warning", note, {"title": "spec-transformer"})


def job_summary(report: Report) -> str:
    """Markdown in which all that comes from the user stands in code spans and blocks."""
    rows = ["| Target | Verdict | Checks |", "|---|---|---|", *map(_row, report.targets)]
    paragraphs = [f"## spec-transformer: {report.verdict}", "\n".join(rows)]
    for target in report.targets:
        if problems := list(_problems(target)):
            paragraphs += [f"### {_code_span(target.target)}", *map(_code_block, problems)]
    if notes := describe.all_notes(report):
        paragraphs += ["### Notes", *map(_code_block, notes)]
    return "\n\n".join(paragraphs) + "\n"


def _location(result: Result, workspace: Path) -> dict[str, object]:
    """GitHub wants a path from the repository's root, whatever folder the step runs in."""
    file = Path(result.file)
    root = workspace.resolve()
    if not (file.is_file() and file.resolve().is_relative_to(root)):
        return {}
    return {"file": file.resolve().relative_to(root).as_posix(), "line": result.line}


def _command(level: str, message: str, properties: dict[str, object]) -> str:
    pairs = [f"{key}={visible(value).translate(PROPERTY_ESCAPES)}" for key, value in properties.items()]
    return f"::{level} {','.join(pairs)}::{visible(message, lines=True).translate(MESSAGE_ESCAPES)}"


def _row(target: TargetReport) -> str:
    name = _code_span(target.target).replace("|", "\\|")  # a bar ends the cell even inside a code span
    return f"| {name} | {target.verdict} | {describe.tally([target])} |"


def _problems(target: TargetReport) -> Iterator[str]:
    for result, followers in describe.headlines(target):
        yield f"{result.status.upper()} {describe.plain(result, followers)}"
    if error := describe.no_verdict(target):
        yield error


def _code_span(text: str) -> str:
    return f"{_fence(text)} {visible(text)} {_fence(text)}"


def _code_block(text: str) -> str:
    return f"{_fence(text)}text\n{visible(text, lines=True)}\n{_fence(text)}"


def _fence(text: str) -> str:
    """More backticks than the text has in a row, so that it cannot close the fence."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(SHORTEST_FENCE, longest_run + 1)
