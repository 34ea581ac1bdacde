"""The HTML report of `check`."""

from collections.abc import Iterator

from ..data.catalogue import CATALOGUE
from ..data.results import Report, Result, TargetReport
from . import describe, figures
from .page import Markup, badge, page, table, tag, with_code

STYLE = """
article { margin: 1rem 0; padding: .1rem 1rem .5rem; border: 1px solid var(--line); border-radius: 6px; }
.note { padding: .4rem .75rem; border-left: 3px solid var(--error); background: var(--panel); }
td code { white-space: nowrap; }
@media (max-width: 40rem) {
  .checks thead { display: none; }
  .checks tr { display: block; border-bottom: 1px solid var(--line); }
  .checks td { display: inline-block; border: 0; }
  .checks td:last-child { display: block; }
}
"""
MAP_GUIDE = "Rows are queries and columns are keys. The stronger the colour, the larger the weight."


def to_html(report: Report) -> str:
    body = [
        tag("h1", "spec-transformer check ", badge(report.verdict)),
        tag("p", describe.tally(report.targets), class_="muted"),
        *map(_note, report.notes),
    ]
    anchors = {f"target-{number}": target for number, target in enumerate(report.targets, 1)}
    if len(anchors) > 1:
        body.append(_contents(anchors))
    body += [tag("section", *_target(target), id=anchor) for anchor, target in anchors.items()]
    return page(f"spec-transformer check: {report.verdict}", *body, style=STYLE + figures.STYLE)


def _contents(anchors: dict[str, TargetReport]) -> Markup:
    rows = [
        (badge(target.verdict), tag("a", target.target, href=f"#{anchor}"), describe.tally([target]))
        for anchor, target in anchors.items()
    ]
    return tag("div", table(["Verdict", "Target", "Checks"], rows), class_="checks")


def _target(target: TargetReport) -> Iterator[Markup]:
    yield tag("h2", target.target, " ", badge(target.verdict))
    built = [", built as ", tag("code", target.built)] if target.built else []
    yield tag("p", target.kind, *built, class_="muted")
    if error := describe.no_verdict(target):
        yield tag("pre", error, class_="note")
    yield from map(_note, target.notes)
    for result, followers in describe.headlines(target):
        yield tag("article", *_problem(result, followers))
    if lines := describe.not_checked(target):
        items = (tag("li", *with_code(line)) for line in lines)
        yield tag("details", tag("summary", "Not checked"), tag("ul", *items), open="")
    if target.profile:
        yield tag("details", tag("summary", "Profile"), _profile(target), open="")
    if target.maps:
        maps = map(figures.attention_map, target.maps)
        yield tag("details", tag("summary", "Attention maps"), tag("p", MAP_GUIDE), *maps, open="")
    if target.results:
        checks = table(["Status", "Check", "Detail"], map(_row, target.results))
        yield tag("details", tag("summary", f"All checks: {describe.tally([target])}"), checks, class_="checks")


def _problem(result: Result, followers: list[Result]) -> Iterator[Markup]:
    yield tag("h3", badge(result.status), " ", result.id)
    yield tag("p", describe.place(result), class_="muted")
    for sentence in describe.sentences(result):
        yield tag("p", *with_code(sentence))
    if result.picture:
        yield from figures.dependence(result.picture)
    if followers:
        yield tag("p", describe.also(followers))
    if result.replay:
        yield tag("pre", result.replay)


def _profile(target: TargetReport) -> Markup:
    rows = [(tag("code", key), describe.value_text(entry.value), entry.origin) for key, entry in target.profile.items()]
    return table(["Entry", "Value", "Origin"], rows)


def _row(result: Result) -> tuple[object, ...]:
    """A check that passed says what holds, and any other why it did not pass."""
    detail = CATALOGUE[result.id].holds if result.status == "pass" else result.reason
    return badge(result.status), tag("code", result.id), detail


def _note(text: str) -> Markup:
    return tag("p", *with_code(text), class_="note")
