"""The grids of the HTML report, as SVG in which a cell is one unit wide."""

from collections.abc import Iterator

from ..data.results import AttentionMap, Picture
from . import describe
from .page import Markup, tag

STYLE = """
.figures { display: flex; flex-wrap: wrap; gap: .5rem 1rem; margin: .5rem 0; }
.figures svg { display: block; width: min(8.5rem, 33vw); max-height: 12rem; }
.map { background: var(--panel); outline: 1px solid var(--line); fill: var(--accent); shape-rendering: crispEdges; }
.key { display: inline-block; margin-right: 1rem; }
.key svg { width: .8em; margin-right: .3em; }
.on { fill: var(--accent); }
.off { fill: var(--line); }
.leak { fill: var(--fail); }
.lost { fill: none; stroke: var(--fail); stroke-width: .12; }
"""
CELL_CLASSES = {"#": "on", ".": "off", "X": "leak", "o": "lost"}
MARGIN = 0.07  # around each cell of a picture
FAINTEST = 1e-5  # a smaller weight would be drawn with opacity 0.00
ROUNDING = 0.01  # how far outside 0 to 1 a weight may lie


def dependence(picture: Picture) -> Iterator[Markup]:
    """Expected beside observed, and their legend."""
    expected = _figure(_grid(picture.expected, "expected"), "expected")
    observed = _figure(_grid(picture.observed, "observed"), "observed")
    yield tag("div", expected, observed, class_="figures")
    legend = describe.legend(picture)
    keys = [tag("span", _grid([cell], meaning), meaning, class_="key") for cell, meaning in legend.items()]
    yield tag("p", picture.axes, "\n", *keys, class_="muted")


def attention_map(attention: AttentionMap) -> Markup:
    """One figure for each head."""
    heads = [_head(weights, f"head {number}") for number, weights in enumerate(attention.weights)]
    return tag("div", tag("h3", attention.part or "the target itself"), tag("div", *heads, class_="figures"))


def _grid(rows: list[str], label: str) -> Markup:
    side = 1 - 2 * MARGIN
    cells = [
        tag("rect", x=x + MARGIN, y=y + MARGIN, width=side, height=side, class_=CELL_CLASSES.get(cell, "off"))
        for y, row in enumerate(rows)
        for x, cell in enumerate(row)
    ]
    return _svg(cells, max(map(len, rows), default=0), len(rows), label)


def _head(weights: list[list[float]], label: str) -> Markup:
    cells = [_weight(weight, x, y) for y, row in enumerate(weights) for x, weight in enumerate(row)]
    return _figure(_svg(cells, len(weights[0]), len(weights), label, class_="map"), label)


def _weight(weight: float, x: int, y: int) -> Markup:
    """Opacity is the weight's square root, so that a small leak shows. What cannot be a weight, such as NaN, is red."""
    if not -ROUNDING < weight < 1 + ROUNDING:
        return tag("rect", x=x, y=y, width=1, height=1, class_="leak")
    if weight <= FAINTEST:
        return Markup()
    return tag("rect", x=x, y=y, width=1, height=1, opacity=f"{weight**0.5:.2f}")


def _svg(cells: list[Markup], columns: int, rows: int, label: str, **attributes: str) -> Markup:
    return tag("svg", *cells, viewBox=f"0 0 {columns} {rows}", role="img", aria_label=label, **attributes)


def _figure(svg: Markup, caption: str) -> Markup:
    return tag("figure", svg, tag("figcaption", caption))
