"""The bench report as a terminal shows it."""

from collections.abc import Iterator

from ..data.bench import MODES, BenchReport, Measured
from . import bench_text as text
from .terminal import Terminal
from .text import visible


def to_terminal(report: BenchReport, screen: Terminal) -> str:
    """Every point of one target. Several targets get a summary for each mode instead, unless `verbose`."""
    detailed = screen.verbose or len(report.targets) == 1
    lines = [*screen.wrap(", ".join(f"{key} {value}" for key, value in text.setting(report).items()), first=""), ""]
    for target in report.targets if detailed else []:
        lines += _points(target, report, screen)
    for mode in text.modes(report) if len(report.targets) > 1 else []:
        lines += [screen.paint(MODES[mode], "name"), *_table(*text.summary_table(report, mode)), ""]
    for target in report.targets:
        if remarks := list(_remarks(target, screen, detailed)):
            against = target.against and f" against {target.against}"
            lines += [screen.paint(target.target + against, "name"), *remarks, ""]
    for note in report.notes:
        lines += [*screen.wrap(note, first=""), ""]
    return "\n".join([*lines, screen.paint(f"Verdict: {report.verdict}", report.verdict)])


def _points(target: Measured, report: BenchReport, screen: Terminal) -> Iterator[str]:
    for mode, curve in target.curves.items():
        yield f"{screen.paint(text.label(target), 'name')}   {MODES[mode]}"
        if mode == next(iter(target.curves)):
            yield from screen.wrap(target.built)
        if curve.points:
            yield from _table(*text.point_table(curve, report.ceilings))
        for conclusion in text.conclusions(curve):
            yield from screen.wrap(conclusion, rest="    ")
        yield ""


def _remarks(target: Measured, screen: Terminal, detailed: bool) -> Iterator[str]:
    for problem in text.problems(target):
        yield from screen.wrap(problem, rest="    ")
    for mode, curve in target.curves.items():
        if not detailed and curve.limit in ("error", "out of memory"):
            yield from screen.wrap(f"{MODES[mode]} stopped: {curve.reason}", rest="    ")
    for comparison in target.gate:
        role, word = text.OUTCOMES[comparison.outcome]
        first, *rest = screen.wrap(text.compared(comparison), first=" " * 14, rest=" " * 16)
        yield from (f"  {screen.paint(f'{word:11}', role)} {first.lstrip()}", *rest)


def _table(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    cells = [list(map(visible, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
