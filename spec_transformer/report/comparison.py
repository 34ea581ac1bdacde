"""A comparison as a terminal shows it, and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..data.comparison import SIDES, Comparison
from ..data.results import Result, TargetReport
from . import describe
from .json_file import result_to_json, target_to_json
from .stored import FORMAT
from .terminal import Terminal
from .text import visible

VERDICTS = {"pass": "A and B agree", "fail": "A and B diverge", "error": "no verdict"}
PLACE = ("part", "part_type", "file", "line")  # the fields of a result that say where
DETAIL_INDENT = " " * len("  error backward  ")


def to_json(report: Comparison) -> dict[str, Any]:
    error = {"error": report.error} if report.error else {}
    return {
        "format": FORMAT,
        "verdict": report.verdict,
        **error,
        "notes": report.notes,
        "targets": [_side_to_json(target) for target in report.targets],
        "results": [_aspect_to_json(result, report) for result in report.results],
        "weights": [asdict(match) for match in report.weights],
    }


def _side_to_json(target: TargetReport) -> dict[str, Any]:
    data = target_to_json(target)
    del data["verdict"], data["results"]  # only the two together have these
    return data


def _aspect_to_json(result: Result, report: Comparison) -> dict[str, Any]:
    """A divergence is placed in A by its own fields, and in B by `counterpart`."""
    data = result_to_json(result)
    if result is report.divergence and report.counterpart:
        data["counterpart"] = {key: getattr(report.counterpart, key) for key in PLACE}
    return data


def to_text(report: Comparison, screen: Terminal) -> str:
    paragraphs = [list(_sides(report, screen))]
    paragraphs += [screen.labelled("NOTE", note) for note in report.notes]
    if report.results:
        paragraphs.append([line for result in report.results for line in _aspect(result, screen)])
    if report.divergence and report.counterpart:
        paragraphs.append(list(_divergence(report.divergence, report.counterpart, screen)))
    if report.error:
        paragraphs.append(screen.labelled("ERROR", report.error))
    paragraphs.append([f"{screen.paint(VERDICTS[report.verdict], report.verdict)}   {report.seconds:.1f} s"])
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _sides(report: Comparison, screen: Terminal) -> Iterator[str]:
    for side, target in zip(SIDES, report.targets, strict=True):
        yield f"{side}  {screen.paint(target.target, 'name')}   {visible(target.kind)}".rstrip()
        if target.built and not target.target.endswith(target.built):
            yield from screen.wrap(f"built as {target.built}", first="   ", rest="   ")
    if counts := Counter(match.by for match in report.weights):
        yield "Weights paired: " + ", ".join(f"{count} by {by}" for by, count in counts.items())
    if screen.verbose:
        yield from (f"   {visible(match.a)} = {visible(match.b)}" for match in report.weights)


def _aspect(result: Result, screen: Terminal) -> list[str]:
    title = f"  {screen.paint(f'{result.status:5}', result.status)} {result.id:9}"
    if result.status == "fail":
        return [title.rstrip()]
    detail = result.reason
    if result.status == "pass":
        cases = describe.count(result.cases, "case")
        detail = f"{cases}, among them calls {result.reason}" if result.reason else cases
    first, *rest = screen.wrap(detail, first=DETAIL_INDENT, rest=DETAIL_INDENT)
    return [f"{title} {first.lstrip()}", *rest]


def _divergence(in_a: Result, in_b: Result, screen: Terminal) -> Iterator[str]:
    yield screen.paint(f"FAIL {in_a.id}", "fail")
    yield f"  A: {visible(describe.place(in_a))}"
    yield f"  B: {visible(describe.place(in_b))}"
    for sentence in describe.sentences(in_a):
        yield from screen.wrap(sentence)
    if in_a.replay:
        yield f"  Replay: {visible(in_a.replay)}"
