"""Log-log plots as SVG, with each curve's fitted slope."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, floor, log, log10
from statistics import geometric_mean

from ...bench.growth import FITTED
from ...data.bench import MODES, BenchReport, Mode, Point
from ..page import Markup, tag
from . import wording

# One panel, in pixels
WIDTH = 470
LEFT, RIGHT, TOP, BOTTOM = 72, 450, 34, 290  # the edges of the grid
LEGEND_TOP = BOTTOM + 54
ROW = 18  # of the legend
TICK_GAP = 34  # the least room between two labels on the length axis
LONGEST_NAME = 42  # characters in the legend

COLOURS = (  # on a light ground, and on a dark one
    ("#c8341f", "#ff8a75"),
    ("#1763c6", "#6fb0ff"),
    ("#b06a00", "#f2b544"),
    ("#12803c", "#5fd184"),
    ("#8a3fc7", "#c79bf5"),
    ("#0b7f8c", "#4fd3e0"),
    ("#5b6470", "#aab4c0"),
    ("#c22d84", "#ff8cc9"),
    ("#6f7500", "#c9d14a"),
    ("#7a4a2b", "#d2a182"),
)
STYLE = f"""
.plot {{ font: 12px system-ui, sans-serif; color: #1c2128; --ground: #ffffff; --grid: #e2e5ea; }}
.plot text {{ fill: currentColor; }} .plot .title {{ font-size: 14px; font-weight: 600; }}
.plot .ground {{ fill: var(--ground); }} .plot .grid {{ stroke: var(--grid); }}
.plot .curve {{ fill: none; stroke: currentColor; stroke-width: 1.5; }} .plot circle {{ fill: currentColor; }}
.plot .fit {{ stroke: currentColor; stroke-width: 7; opacity: .25; stroke-linecap: round; }}
{" ".join(f".plot .c{index} {{ color: {light}; }}" for index, (light, _) in enumerate(COLOURS))}
@media (prefers-color-scheme: dark) {{
.plot {{ color: #e4e8ee; --ground: #14171c; --grid: #2c333d; }}
{" ".join(f".plot .c{index} {{ color: {dark}; }}" for index, (_, dark) in enumerate(COLOURS))}
}}
"""


@dataclass(frozen=True)
class Quantity:
    title: str
    of: Callable[[Point], float | None]
    show: Callable[[float], str]


QUANTITIES = {
    "time": Quantity("Time", lambda point: point.seconds, wording.seconds),
    "memory": Quantity("Peak memory", lambda point: point.peak_bytes, wording.size),
    "flops": Quantity("FLOPs", lambda point: point.flops, wording.flops),
}


@dataclass(frozen=True)
class Series:
    """One target's line in one panel."""

    name: str
    colour: int  # an index into COLOURS
    values: dict[int, float]  # by length
    exponent: float | None


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`, on a logarithmic scale."""

    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        share = log(value / self.low) / log(self.high / self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def to_svg(report: BenchReport) -> str:
    """Time beside memory in the first mode, as a file of its own."""
    height = _height(report) + ROW
    children = [tag("style", Markup(STYLE)), tag("rect", width="100%", height="100%", rx=6, class_="ground")]
    if report.modes:
        children.append(tag("g", *_panel(report, report.modes[0], "time")))
        children.append(tag("g", *_panel(report, report.modes[0], "memory"), transform=f"translate({WIDTH})"))
    children.append(tag("text", f"{wording.caption(report)}. Bands are the fitted slopes.", x=LEFT, y=height - 12))
    return _svg(wording.TITLE, 2 * WIDTH, height, *children, xmlns="http://www.w3.org/2000/svg") + "\n"


def plots(report: BenchReport, mode: Mode) -> Iterator[Markup]:
    """A plot of each quantity that was measured, for a page that includes STYLE."""
    for key, quantity in QUANTITIES.items():
        if panel := list(_panel(report, mode, key)):
            yield _svg(f"{quantity.title} against length", WIDTH, _height(report), *panel)


def _svg(label: str, width: int, height: int, *children: Markup, **attributes: str) -> Markup:
    box = f"0 0 {width} {height}"
    return tag("svg", *children, viewBox=box, width=width, class_="plot", role="img", aria_label=label, **attributes)


def _height(report: BenchReport) -> int:
    return LEGEND_TOP + ROW * len(report.targets)


def _panel(report: BenchReport, mode: Mode, key: str) -> Iterator[Markup]:
    """The elements of one quantity's plot. There are none if no target has that quantity."""
    quantity = QUANTITIES[key]
    all_series = list(_series(report, mode, key))
    if not all_series:
        return
    lengths = sorted({length for series in all_series for length in series.values})
    values = [value for series in all_series for value in series.values.values()]
    levels = [10.0**power for power in range(floor(log10(min(values))), ceil(log10(max(values))) + 1)]
    x = Axis(lengths[0], lengths[-1], LEFT, RIGHT)
    y = Axis(levels[0], levels[-1], BOTTOM, TOP)
    yield tag("text", f"{quantity.title}, {MODES[mode]}", x=LEFT, y=20, class_="title")
    yield from _level_lines(levels, y, quantity)
    yield from _length_lines(lengths, x)
    for row, series in enumerate(all_series):
        marks = [*_band(series, x, y), *_line(series, x, y, quantity), *_legend(series, LEGEND_TOP + ROW * row)]
        yield tag("g", *marks, class_=f"c{series.colour}")


def _series(report: BenchReport, mode: Mode, key: str) -> Iterator[Series]:
    """A target has the same colour in every panel. A logarithmic axis has no place for 0."""
    for target, curve in report.curves(mode):
        measured = {point.length: QUANTITIES[key].of(point) or 0 for point in curve.points}
        if values := {length: value for length, value in measured.items() if value > 0}:
            colour = report.targets.index(target) % len(COLOURS)
            yield Series(wording.label(target), colour, values, curve.growth[key].exponent)


def _level_lines(levels: Sequence[float], y: Axis, quantity: Quantity) -> Iterator[Markup]:
    for level in levels:
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y(level), y2=y(level), class_="grid")
        yield tag("text", quantity.show(level), x=LEFT - 7, y=y(level) + 4, text_anchor="end")


def _length_lines(lengths: Sequence[int], x: Axis) -> Iterator[Markup]:
    free_from = 0.0
    for length in lengths:
        if x(length) >= free_from:
            free_from = x(length) + TICK_GAP
            name = str(length) if length % 1024 else f"{length // 1024}k"
            yield tag("line", x1=x(length), x2=x(length), y1=TOP, y2=BOTTOM, class_="grid")
            yield tag("text", name, x=x(length), y=BOTTOM + 16, text_anchor="middle")
    yield tag("text", "length n", x=(LEFT + RIGHT) // 2, y=BOTTOM + 32, text_anchor="middle")


def _band(series: Series, x: Axis, y: Axis) -> Iterator[Markup]:
    """The fitted slope, through the middle of the points that it was fitted to."""
    if series.exponent is None:
        return
    lengths = list(series.values)[-FITTED:]
    middle_length = geometric_mean(lengths)
    middle_value = geometric_mean(series.values[length] for length in lengths)
    first = middle_value * (lengths[0] / middle_length) ** series.exponent
    last = middle_value * (lengths[-1] / middle_length) ** series.exponent
    yield tag("line", x1=x(lengths[0]), y1=y(first), x2=x(lengths[-1]), y2=y(last), class_="fit")


def _line(series: Series, x: Axis, y: Axis, quantity: Quantity) -> Iterator[Markup]:
    corners = " ".join(f"{x(length)},{y(value)}" for length, value in series.values.items())
    yield tag("polyline", points=corners, class_="curve")
    for length, value in series.values.items():
        hint = tag("title", f"{series.name}: {quantity.show(value)} at {length}")
        yield tag("circle", hint, cx=x(length), cy=y(value), r=2.5)


def _legend(series: Series, y: int) -> Iterator[Markup]:
    yield tag("circle", cx=LEFT + 4, cy=y - 4, r=4)
    yield tag("text", _shortened(series.name), x=LEFT + 14, y=y)
    if series.exponent is not None:
        yield tag("text", f"slope {series.exponent:z.2f}", x=RIGHT, y=y, text_anchor="end")


def _shortened(name: str) -> str:
    """Without its middle, if it is too long: a failure is marked at the start, and a revision named at the end."""
    if len(name) <= LONGEST_NAME:
        return name
    half = LONGEST_NAME // 2
    return f"{name[:half]}…{name[1 - half :]}"
