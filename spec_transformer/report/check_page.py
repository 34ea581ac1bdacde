"""The HTML report of `check`."""

from collections.abc import Iterator

from ..data.catalogue import CATALOGUE
from ..data.results import AttentionMap, Picture, Report, Result, TargetReport
from . import describe
from .page import Markup, badge, page, table, tag

CELL_CLASSES = {"#": "on", ".": "off", "X": "leak", "o": "lost"}
STYLE = """
article { margin: 1rem 0; padding: .1rem 1rem .5rem; border: 1px solid var(--line); border-radius: 6px; }
.note { padding: .4rem .75rem; border-left: 3px solid var(--error); background: var(--panel); }
.figures { display: flex; flex-wrap: wrap; gap: .5rem 1rem; margin: .5rem 0; }
.figures svg { display: block; width: min(8.5rem, 33vw); max-height: 12rem; }
.map { background: var(--panel); outline: 1px solid var(--line); fill: var(--accent); shape-rendering: crispEdges; }
.key { display: inline-block; margin-right: 1rem; }
.key svg { width: .8em; margin-right: .3em; }
.on { fill: var(--accent); } .off { fill: var(--line); } .leak { fill: var(--fail); }
.lost { fill: none; stroke: var(--fail); stroke-width: .12; }
td code { white-space: nowrap; }
@media (max-width: 40rem) { .checks thead { display: none; } .checks td { display: inline-block; border: 0; }
  .checks tr { display: block; border-bottom: 1px solid var(--line); } .checks td:last-child { display: block; } }
"""


def to_html(report: Report) -> str:
    body = [
        tag("h1", "spec-transformer check ", badge(report.verdict)),
        tag("p", describe.tally(report.targets), class_="muted"),
        *(tag("p", note, class_="note") for note in report.notes),
    ]
    numbered = {f"target-{number}": target for number, target in enumerate(report.targets, 1)}
    if len(numbered) > 1:
        rows = [
            (badge(t.verdict), tag("a", t.target, href=f"#{id}"), describe.tally([t])) for id, t in numbered.items()
        ]
        body.append(tag("div", table(["Verdict", "Target", "Checks"], rows), class_="checks"))
    body += [tag("section", *_target(target), id=id) for id, target in numbered.items()]
    return page(f"spec-transformer check: {report.verdict}", *body, style=STYLE)


def _target(target: TargetReport) -> Iterator[Markup]:
    yield tag("h2", target.target, " ", badge(target.verdict))
    yield tag("p", target.kind, *([", built as ", tag("code", target.built)] if target.built else []), class_="muted")
    if error := describe.no_verdict(target):
        yield tag("pre", error, class_="note")
    yield from (tag("p", note, class_="note") for note in target.notes)
    yield from (tag("article", *_problem(*headline)) for headline in describe.headlines(target))
    if target.profile:
        entries = [(tag("code", key), describe.value_text(e.value), e.origin) for key, e in target.profile.items()]
        yield tag("details", tag("summary", "Profile"), table(["Entry", "Value", "Origin"], entries), open="")
    if target.maps:
        guide = tag("p", "Rows are queries and columns are keys. The stronger the colour, the larger the weight.")
        yield tag("details", tag("summary", "Attention maps"), guide, *map(_heads, target.maps), open="")
    if target.results:
        checks = table(["Status", "Check", "Detail"], map(_row, target.results))
        yield tag("details", tag("summary", f"All checks: {describe.tally([target])}"), checks, class_="checks")


def _problem(result: Result, followers: list[Result]) -> Iterator[Markup]:
    yield tag("h3", badge(result.status), " ", result.id)
    yield tag("p", describe.place(result), class_="muted")
    yield from (tag("p", sentence) for sentence in describe.sentences(result))
    if result.picture:
        yield from _picture(result.picture)
    yield tag("p", describe.also(followers))
    if result.replay:
        yield tag("pre", result.replay)


def _row(result: Result) -> tuple[object, ...]:
    holds = CATALOGUE[result.id].holds if result.status == "pass" and result.id in CATALOGUE else ""
    return badge(result.status), tag("code", result.id), holds or result.reason


def _picture(picture: Picture) -> Iterator[Markup]:
    grids = {"expected": picture.expected, "observed": picture.observed}
    yield tag(
        "div",
        *(tag("figure", _grid(rows, name), tag("figcaption", name)) for name, rows in grids.items()),
        class_="figures",
    )
    keys = [
        tag("span", _grid([cell], meaning), meaning, class_="key") for cell, meaning in describe.legend(picture).items()
    ]
    yield tag("p", picture.axes, "\n", *keys, class_="muted")


def _grid(rows: list[str], label: str) -> Markup:
    cells = [
        tag("rect", x=x + 0.07, y=y + 0.07, width=0.86, height=0.86, class_=CELL_CLASSES.get(cell, "off"))
        for y, row in enumerate(rows)
        for x, cell in enumerate(row)
    ]
    return tag("svg", *cells, viewBox=f"0 0 {max(map(len, rows), default=0)} {len(rows)}", role="img", aria_label=label)


def _heads(attention: AttentionMap) -> Markup:
    figures = [_head(weights, f"head {number}") for number, weights in enumerate(attention.weights)]
    return tag("div", tag("h3", attention.part or "the target itself"), tag("div", *figures, class_="figures"))


def _head(weights: list[list[float]], label: str) -> Markup:
    cells = [
        _weight(weight, x=x, y=y, width=1, height=1) for y, row in enumerate(weights) for x, weight in enumerate(row)
    ]
    box = f"0 0 {len(weights[0])} {len(weights)}"
    return tag(
        "figure", tag("svg", *cells, viewBox=box, class_="map", role="img", aria_label=label), tag("figcaption", label)
    )


def _weight(weight: float, **box: int) -> Markup:
    """Opacity is the weight's square root, so that a small leak shows. What cannot be a weight, such as NaN, is red."""
    if not -0.01 < weight < 1.01:
        return tag("rect", **box, class_="leak")
    return tag("rect", **box, opacity=f"{weight**0.5:.2f}") if weight > 1e-5 else Markup()
