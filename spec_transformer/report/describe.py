"""The wording that all report formats share."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..data.results import Picture, Report, Result, Status, TargetReport

STATUS_WORDS: dict[Status, str] = {
    "pass": "passed",
    "fail": "failed",
    "xfail": "xfailed",
    "error": "could not be tested",
    "skip": "not applicable",
}
CELL_MEANINGS = {"#": "depends", ".": "does not", "X": "depends and must not", "o": "must depend and does not"}
NOTHING_RAN = "No selected check applies to this target, so it has no verdict."


class Headline(NamedTuple):
    """A problem, and the results that it explains."""

    result: Result
    followers: list[Result]


def headlines(target: TargetReport) -> list[Headline]:
    """Failures first, then errors, then accepted failures.

    A result is folded only under one of its own status, so that a failure stays in sight when its headline is waived.
    """
    found = []
    for status in ("fail", "error", "xfail"):
        results = [result for result in target.results if result.status == status]
        followers: dict[str, list[Result]] = {result.id: [] for result in results if not result.follows}
        for result in results:
            if result.follows in followers:
                followers[result.follows].append(result)
            else:
                found.append(Headline(result, followers.get(result.id, [])))
    return found


class Faults:
    """The failures that a report has shown so far. A faulty module fails again in every target that is built on it."""

    def __init__(self) -> None:
        self._first_target: dict[tuple[object, ...], str] = {}

    def shown_before(self, target: TargetReport, result: Result) -> str:
        """Note a headline. Return the earlier target in which the same check failed on the same line, if any."""
        if result.status != "fail" or not result.file:
            return ""
        first = self._first_target.setdefault((result.id, result.file, result.line, result.cause), target.target)
        return "" if first == target.target else first


def no_verdict(target: TargetReport) -> str:
    """Why the target has no verdict, unless one of its results says so."""
    if target.error:
        return target.error
    return NOTHING_RAN if all(result.status == "skip" for result in target.results) else ""


def place(result: Result) -> str:
    """Such as `in blocks.1.attn (CausalSelfAttention, model.py:41)`, as far as it is known."""
    source = [result.part_type] if result.part_type else []
    if result.file:
        source.append(f"{result.file}:{result.line}")
    if result.part and source:
        return f"in {result.part} ({', '.join(source)})"
    known = result.part or ", ".join(source)
    return f"in {known}" if known else ""


def excuse(result: Result) -> str:
    """Why a failure does not count."""
    if result.status != "xfail":
        return ""
    return f"Waived: {result.waiver}" if result.waiver else "Known from the baseline."


def sentences(result: Result) -> Iterator[str]:
    """What was seen, why, and on which case."""
    if result.status == "xfail":
        yield excuse(result)
    if result.reason:
        yield result.reason
    if result.cause:
        yield f"Cause: {result.cause}"
    if result.elsewhere:
        yield f"It also fails in {', '.join(other.part for other in result.elsewhere)}."
    if result.case:
        yield "Smallest case: " + result.case.replace("=", " ").replace(",", ", ")


def also(followers: list[Result]) -> str:
    return f"For the same reason: {', '.join(result.id for result in followers)}"


def legend(picture: Picture) -> dict[str, str]:
    """The meaning of each kind of cell that the picture holds."""
    used = "".join(picture.expected + picture.observed)
    return {cell: meaning for cell, meaning in CELL_MEANINGS.items() if cell in used}


def drawing(picture: Picture) -> Iterator[str]:
    """Expected beside observed, as lines of text."""
    expected = ["expected", *map(" ".join, picture.expected)]
    observed = ["observed", *map(" ".join, picture.observed)]
    width = max(map(len, expected))
    for left, right in zip(expected, observed, strict=False):
        yield f"  {left:{width}}    {right}"
    yield f"  {picture.axes}"
    yield "  " + "   ".join(f"{cell} {meaning}" for cell, meaning in legend(picture).items())


def plain(result: Result, followers: list[Result] | None = None) -> str:
    """All that is known of one result, as text without colour or wrapping."""
    lines = [f"{result.id} {place(result)}".rstrip(), *sentences(result)]
    if result.picture:
        lines += drawing(result.picture)
    if followers:
        lines.append(also(followers))
    if result.replay:
        lines.append(f"Replay: {result.replay}")
    return "\n".join(lines)


def not_checked(target: TargetReport) -> list[str]:
    """A line for each reason why something was not exercised, and one for the lines that never ran."""
    by_reason: dict[str, list[str]] = {}
    for entry in target.unchecked:
        by_reason.setdefault(entry.why, []).append(entry.what)
    lines = [f"{', '.join(names)}: {why}" for why, names in by_reason.items()]
    coverage = target.coverage
    if coverage and coverage.missed:
        places = "; ".join(f"{file}:{_ranges(missed)}" for file, missed in coverage.missed.items())
        lines.append(f"{coverage.lines - coverage.run} of its {coverage.lines} lines never ran: {places}")
    return lines


def _ranges(numbers: list[int]) -> str:
    """Such as `3-5, 9`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number - runs[-1][-1] == 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def value_text(value: object) -> str:
    """A profile value as --declare takes it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def count(number: int, noun: str) -> str:
    """Such as `1 case` or `12 cases`."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def tally(targets: list[TargetReport]) -> str:
    """Such as `26 passed, 1 failed, 4 not applicable`."""
    counts = Counter(result.status for target in targets for result in target.results)
    phrases = [f"{counts[status]} {word}" for status, word in STATUS_WORDS.items() if counts[status]]
    if unjudged := [target for target in targets if no_verdict(target)]:
        phrases.append(
            "no verdict" if len(targets) == 1 else f"no verdict on {len(unjudged)} of {len(targets)} targets"
        )
    return ", ".join(phrases)


def all_notes(report: Report) -> list[str]:
    """The notes of each target, under its name, and then those of the run."""
    return [f"{target.target}: {note}" for target in report.targets for note in target.notes] + report.notes
