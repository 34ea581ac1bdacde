"""Log-log plots as SVG, with each curve's fitted slope."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil, floor, log, log10
from statistics import geometric_mean

from ..bench.growth import FITTED
from ..data.bench import MODES, BenchReport, Mode, Point
from . import bench_text as text
from .page import Markup, tag

WIDTH, LEFT, RIGHT, TOP, BOTTOM, ROW = 470, 72, 450, 34, 290, 18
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
    "time": Quantity("Time", lambda point: point.seconds, text.seconds),
    "memory": Quantity("Peak memory", lambda point: point.peak_bytes, text.size),
    "flops": Quantity("FLOPs", lambda point: point.flops, text.flops),
}


@dataclass(frozen=True)
class Series:
    name: str
    colour: int
    points: list[tuple[int, float]]
    exponent: float | None


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels on a logarithmic scale."""

    low: float
    high: float
    start: int
    end: int

    def __call__(self, value: float) -> float:
        share = log(value / self.low) / log(self.high / self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def to_svg(report: BenchReport) -> str:
    """Time beside memory in the first mode, as a file of its own."""
    panels = [
        tag("g", *_panel(report, mode, quantity), transform=f"translate({column * WIDTH})")
        for mode in text.modes(report)[:1]
        for column, quantity in enumerate(("time", "memory"))
    ]
    height = _height(report) + ROW
    facts = [report.machine.get(key) for key in ("hardware", "dtype")] + [f"torch {report.machine.get('torch', '')}"]
    caption = tag("text", ", ".join(filter(None, facts)) + ". Bands are the fitted slopes.", x=LEFT, y=height - 12)
    ground = tag("rect", width="100%", height="100%", rx=6, class_="ground")
    children = tag("style", Markup(STYLE)), ground, *panels, caption
    return _svg("Cost against length", 2 * WIDTH, height, *children, xmlns="http://www.w3.org/2000/svg") + "\n"


def plots(report: BenchReport, mode: Mode) -> Iterator[Markup]:
    """A plot of each quantity that was measured, for a page that includes STYLE."""
    for key, quantity in QUANTITIES.items():
        if panel := list(_panel(report, mode, key)):
            yield _svg(f"{quantity.title} against length", WIDTH, _height(report), *panel)


def _svg(label: str, width: int, height: int, *children: Markup, **attributes: str) -> Markup:
    box = f"0 0 {width} {height}"
    return tag("svg", *children, viewBox=box, width=width, class_="plot", role="img", aria_label=label, **attributes)


def _height(report: BenchReport) -> int:
    return BOTTOM + 52 + ROW * len(report.targets)


def _panel(report: BenchReport, mode: Mode, key: str) -> Iterator[Markup]:
    quantity, series = QUANTITIES[key], []
    for colour, target in zip(cycle(range(len(COLOURS))), report.targets):
        if curve := target.curves.get(mode):
            points = [(point.length, value) for point in curve.points if (value := quantity.of(point)) and value > 0]
            series += [Series(text.label(target), colour, points, curve.growth[key].exponent)] if points else []
    if not series:
        return
    lengths = sorted({length for one in series for length, _ in one.points})
    values = [value for one in series for _, value in one.points]
    decades = range(floor(log10(min(values))), ceil(log10(max(values))) + 1)
    x, y = Axis(lengths[0], lengths[-1], LEFT, RIGHT), Axis(10.0 ** decades[0], 10.0 ** decades[-1], BOTTOM, TOP)
    yield tag("text", f"{quantity.title}, {MODES[mode]}", x=LEFT, y=20, class_="title")
    yield from _grid(x, y, lengths, {10.0**decade: quantity.show(10.0**decade) for decade in decades})
    for row, one in enumerate(series):
        yield tag("g", *_curve(one, x, y, quantity), *_legend(one, BOTTOM + 54 + ROW * row), class_=f"c{one.colour}")


def _grid(x: Axis, y: Axis, lengths: Sequence[int], levels: dict[float, str]) -> Iterator[Markup]:
    for level, name in levels.items():
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y(level), y2=y(level), class_="grid")
        yield tag("text", name, x=LEFT - 7, y=y(level) + 4, text_anchor="end")
    free_from = 0.0
    for length in lengths:
        if x(length) >= free_from:
            free_from = x(length) + 34
            yield tag("line", x1=x(length), x2=x(length), y1=TOP, y2=BOTTOM, class_="grid")
            name = str(length) if length % 1024 else f"{length // 1024}k"
            yield tag("text", name, x=x(length), y=BOTTOM + 16, text_anchor="middle")
    yield tag("text", "length n", x=(LEFT + RIGHT) // 2, y=BOTTOM + 32, text_anchor="middle")


def _curve(series: Series, x: Axis, y: Axis, quantity: Quantity) -> Iterator[Markup]:
    if series.exponent is not None:
        lengths, values = zip(*series.points[-FITTED:], strict=True)
        first, last = (
            geometric_mean(values) * (length / geometric_mean(lengths)) ** series.exponent
            for length in (lengths[0], lengths[-1])
        )
        yield tag("line", x1=x(lengths[0]), y1=y(first), x2=x(lengths[-1]), y2=y(last), class_="fit")
    yield tag("polyline", points=" ".join(f"{x(n)},{y(value)}" for n, value in series.points), class_="curve")
    for length, value in series.points:
        hint = tag("title", f"{series.name}: {quantity.show(value)} at {length}")
        yield tag("circle", hint, cx=x(length), cy=y(value), r=2.5)


def _legend(series: Series, y: int) -> Iterator[Markup]:
    name = series.name if len(series.name) <= 42 else f"{series.name[:21]}…{series.name[-20:]}"
    yield tag("circle", cx=LEFT + 4, cy=y - 4, r=4)
    yield tag("text", name, x=LEFT + 14, y=y)
    if series.exponent is not None:
        yield tag("text", f"slope {round(series.exponent, 2) + 0:.2f}", x=RIGHT, y=y, text_anchor="end")
