"""The wording that all report formats share."""

from collections import Counter
from collections.abc import Iterator

from ..data.results import Picture, Report, Result, TargetReport

COUNTED = {
    "pass": "passed",
    "fail": "failed",
    "xfail": "xfailed",
    "error": "could not be tested",
    "skip": "not applicable",
}
CELLS = {"#": "depends", ".": "does not", "X": "depends and must not", "o": "must depend and does not"}
NOTHING_RAN = "No selected check applies to this target, so it has no verdict."


def headlines(target: TargetReport) -> list[tuple[Result, list[Result]]]:
    """Each problem with the results that it explains: failures first, then errors, then accepted failures."""
    found = []
    for status in ("fail", "error", "xfail"):
        results = [result for result in target.results if result.status == status]
        leads = {result.id for result in results if not result.follows}
        for lead in results:
            if lead.follows not in leads:
                found.append((lead, [other for other in results if lead.id in leads and other.follows == lead.id]))
    return found


def no_verdict(target: TargetReport) -> str:
    """Why the target has no verdict, unless one of its results says so."""
    return target.error or (NOTHING_RAN if all(result.status == "skip" for result in target.results) else "")


def place(result: Result) -> str:
    """Such as `in blocks.1.attn (CausalSelfAttention, model.py:41)`."""
    source = ", ".join(filter(None, [result.part_type, result.file and f"{result.file}:{result.line}"]))
    if result.part:
        return f"in {result.part} ({source})" if source else f"in {result.part}"
    return source and f"in {source}"


def excuse(result: Result) -> str:
    """Why a failure does not count."""
    if result.status != "xfail":
        return ""
    return f"Waived: {result.waiver}" if result.waiver else "Known from the baseline."


def sentences(result: Result) -> list[str]:
    """What was seen, why, and on which case."""
    case = result.case and f"Smallest case: {result.case.replace('=', ' ').replace(',', ', ')}"
    return list(filter(None, [excuse(result), result.reason, result.cause and f"Cause: {result.cause}", case]))


def also(followers: list[Result]) -> str:
    return f"For the same reason: {', '.join(result.id for result in followers)}" if followers else ""


def legend(picture: Picture) -> dict[str, str]:
    """The meaning of each kind of cell that the picture holds."""
    used = "".join(picture.expected + picture.observed)
    return {cell: meaning for cell, meaning in CELLS.items() if cell in used}


def drawing(picture: Picture) -> Iterator[str]:
    """Expected beside observed, as text."""
    rows = [("expected", "observed")]
    rows += [(" ".join(left), " ".join(right)) for left, right in zip(picture.expected, picture.observed, strict=False)]
    width = max(len(left) for left, _ in rows)
    yield from (f"  {left:{width}}    {right}" for left, right in rows)
    yield f"  {picture.axes}"
    yield "  " + "   ".join(f"{cell} {meaning}" for cell, meaning in legend(picture).items())


def plain(result: Result) -> str:
    """All that is known of one result, as lines of text."""
    picture = drawing(result.picture) if result.picture else []
    replay = result.replay and f"Replay: {result.replay}"
    return "\n".join(filter(None, [f"{result.id} {place(result)}".strip(), *sentences(result), *picture, replay]))


def value_text(value: object) -> str:
    """A profile value as --declare takes it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def tally(targets: list[TargetReport]) -> str:
    """Such as `26 passed, 1 failed, 4 not applicable`."""
    counts: Counter[str] = Counter(result.status for target in targets for result in target.results)
    words = [f"{counts[status]} {word}" for status, word in COUNTED.items() if counts[status]]
    if lost := sum(bool(no_verdict(target)) for target in targets):
        words.append("no verdict" if len(targets) == 1 else f"no verdict on {lost} of {len(targets)} targets")
    return ", ".join(words)


def all_notes(report: Report) -> list[str]:
    return [f"{target.target}: {note}" for target in report.targets for note in target.notes] + report.notes
