"""A comparison as a terminal shows it, and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..data.comparison import SIDES, Comparison
from ..data.results import Report, Result
from . import describe, json_file
from .terminal import Terminal
from .text import visible

VERDICTS = {"pass": "A and B agree", "fail": "A and B diverge", "error": "no verdict"}
PLACE = ("part", "part_type", "file", "line")


def to_text(report: Comparison, screen: Terminal) -> str:
    return "\n".join(_lines(report, screen))


def to_json(report: Comparison) -> dict[str, Any]:
    """Format 1. A divergence is placed in A by its own fields, and in B by `counterpart`."""

    def entry(result: Result) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(result).items() if key in json_file.ALWAYS or value}
        if result is report.divergence and report.counterpart:
            fields["counterpart"] = {key: getattr(report.counterpart, key) for key in PLACE}
        return fields

    targets = json_file.to_json(Report(report.targets))["targets"]
    return {
        "format": json_file.FORMAT,
        "verdict": report.verdict,
        **({"error": report.error} if report.error else {}),
        "notes": report.notes,
        "targets": [{key: value for key, value in t.items() if key not in ("verdict", "results")} for t in targets],
        "results": [entry(result) for result in report.results],
        "weights": [asdict(match) for match in report.weights],
    }


def _lines(report: Comparison, screen: Terminal) -> Iterator[str]:
    for side, target in zip(SIDES, report.targets, strict=True):
        yield f"{side}  {screen.paint(target.target, 'name')}   {visible(target.kind)}".rstrip()
        if target.built and not target.target.endswith(target.built):
            yield from screen.wrap(f"built as {target.built}", "   ", "   ")
    if counts := Counter(match.by for match in report.weights):
        yield f"Weights paired: {', '.join(f'{count} by {by}' for by, count in counts.items())}"
    if screen.verbose:
        yield from (f"   {visible(match.a)} = {visible(match.b)}" for match in report.weights)
    for note in report.notes:
        yield from ("", *screen.wrap(note, first="NOTE "))
    if report.results:
        yield ""
    for result in report.results:
        detail = {"pass": f"{result.cases} case{'s' * (result.cases != 1)}", "fail": ""}.get(
            result.status, result.reason
        )
        yield f"  {screen.paint(f'{result.status:5}', result.status)} {result.id:9} {visible(detail)}".rstrip()
    if report.divergence and report.counterpart:
        yield from ("", screen.paint(f"FAIL {report.divergence.id}", "fail"))
        for side, placed in zip(SIDES, (report.divergence, report.counterpart), strict=True):
            yield f"  {side}: {visible(describe.place(placed))}"
        for sentence in describe.sentences(report.divergence):
            yield from screen.wrap(sentence)
        if report.divergence.replay:
            yield f"  Replay: {visible(report.divergence.replay)}"
    if report.error:
        yield from ("", *screen.wrap(report.error, first="ERROR "))
    yield from ("", f"{screen.paint(VERDICTS[report.verdict], report.verdict)}   {report.seconds:.1f} s")
