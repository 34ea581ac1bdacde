"""The bench report as a terminal shows it."""

from collections.abc import Iterator

from ...data.bench import MODES, OUTCOME_VERDICTS, BenchReport, Measured
from ..terminal import Terminal
from ..text import visible
from . import wording

COLUMN_GAP = "  "  # before each column of a table
HANGING = "    "  # the indent of a wrapped line's rest
OUTCOME_WIDTH = max(map(len, wording.OUTCOMES.values()))


def to_terminal(report: BenchReport, screen: Terminal) -> str:
    paragraphs = ["\n".join(lines) for lines in _paragraphs(report, screen) if lines]
    return "\n\n".join([*paragraphs, screen.paint(f"Verdict: {report.verdict}", report.verdict)])


def _paragraphs(report: BenchReport, screen: Terminal) -> Iterator[list[str]]:
    """Every point of one target. Several targets get a summary for each mode, and their points only if verbose."""
    several = len(report.targets) > 1
    every_point = screen.verbose or not several
    if report.modes:
        yield screen.wrap(", ".join(f"{key} {value}" for key, value in wording.setting(report).items()), first="")
    yield [line for target in report.targets if target.built for line in _what_ran(target, screen)]
    if every_point:
        for target in report.targets:
            yield from _points(target, report, screen)
    if several:
        for mode in report.modes:
            yield [screen.paint(MODES[mode], "name"), *_table(wording.summary_table(report, mode), screen)]
    for target in report.targets:
        remarks = wording.problems(target) if every_point else wording.problems(target) + _early_ends(target)
        lines = [line for remark in remarks for line in screen.wrap(remark, rest=HANGING)]
        lines += _gate(target, screen)
        if lines:
            yield [screen.paint(wording.heading(target), "name"), *lines]
    for note in report.notes:
        yield screen.wrap(note, first="")


def _what_ran(target: Measured, screen: Terminal) -> list[str]:
    return screen.wrap(f"{target.target}: {wording.what_ran(target)}", first="")


def _points(target: Measured, report: BenchReport, screen: Terminal) -> Iterator[list[str]]:
    for mode, curve in target.curves.items():
        lines = [f"{screen.paint(wording.label(target), 'name')}   {MODES[mode]}"]
        if curve.points:
            lines += _table(wording.point_table(curve, report.ceilings), screen)
        for conclusion in wording.conclusions(curve):
            lines += screen.wrap(conclusion, rest=HANGING)
        yield lines


def _early_ends(target: Measured) -> list[str]:
    """The curves that ended through no choice of ours."""
    broken = {mode: curve for mode, curve in target.curves.items() if curve.limit in ("error", "out of memory")}
    return [f"{MODES[mode]} stopped: {curve.reason}" for mode, curve in broken.items()]


def _gate(target: Measured, screen: Terminal) -> Iterator[str]:
    indent = " " * (len(COLUMN_GAP) + OUTCOME_WIDTH + 1)
    for result in target.gate:
        outcome = wording.OUTCOMES[result.outcome].ljust(OUTCOME_WIDTH)
        first, *rest = screen.wrap(wording.gate_result(result), first=indent, rest=indent + COLUMN_GAP)
        yield f"{COLUMN_GAP}{screen.paint(outcome, OUTCOME_VERDICTS[result.outcome])} {first.lstrip()}"
        yield from rest


def _table(table: wording.Table, screen: Terminal) -> Iterator[str]:
    """Columns that do not fit on the screen go on in another table below, which repeats the first column."""
    first, *others = (_padded(column) for column in zip(table.header, *table.rows, strict=True))
    lines = first
    for column in others:
        if lines is not first and len(lines[0]) + len(column[0]) > screen.width:
            yield from map(str.rstrip, [*lines, ""])
            lines = first
        lines = [line + cell for line, cell in zip(lines, column, strict=True)]
    yield from map(str.rstrip, lines)


def _padded(column: tuple[str, ...]) -> list[str]:
    cells = [visible(cell) for cell in column]
    width = max(map(len, cells))
    return [COLUMN_GAP + cell.ljust(width) for cell in cells]
