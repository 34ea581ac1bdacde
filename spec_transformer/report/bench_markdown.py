"""The Markdown summary of `bench`."""

import re

from ..data.bench import MODES, BenchReport
from . import bench_text as text
from .text import visible


def to_markdown(report: BenchReport) -> str:
    lines = [f"# Cost against length: {report.verdict}", ""]
    for target in report.targets:
        remarks = text.problems(target) + [f"{text.OUTCOMES[c.outcome][1]}: {text.compared(c)}" for c in target.gate]
        if remarks:
            title = target.target + (target.against and f" against {target.against}")
            lines += [f"## {_literal(title)}", "", *_list(remarks)]
    for mode in text.modes(report):
        header, rows = text.summary_table(report, mode)
        lines += [f"## {MODES[mode].capitalize()}", "", _row(header), "|---" * len(header) + "|", *map(_row, rows), ""]
    facts = text.setting(report) | ({"command": report.command} if report.command else {})
    built = [f"{target.target}: {target.built}" for target in report.targets if target.built]
    lines += ["## Setting", "", *_list([f"{key}: {value}" for key, value in facts.items()] + built + report.notes)]
    return "\n".join([*lines, "## Method", "", *_list(list(text.METHOD))])


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_literal, cells))} |"


def _list(items: list[str]) -> list[str]:
    return [*(f"- {_literal(item)}" for item in items), ""]


def _literal(words: str) -> str:
    """Text that no Markdown renderer takes for markup or a link."""
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", visible(words))
