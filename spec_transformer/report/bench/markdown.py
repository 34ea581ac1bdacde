"""The Markdown summary of `bench`."""

import re
from collections.abc import Iterable

from ...data.bench import MODES, BenchReport
from ..text import visible
from . import wording

MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.")  # the last two would make a link of an address


def to_markdown(report: BenchReport) -> str:
    blocks = [f"# {wording.TITLE}: {report.verdict}"]
    for target in report.targets:
        gate = [f"{wording.OUTCOMES[result.outcome]}: {wording.gate_result(result)}" for result in target.gate]
        if remarks := wording.problems(target) + gate:
            blocks += [f"## {_literal(wording.heading(target))}", _list(remarks)]
    for mode in report.modes:
        blocks += [f"## {MODES[mode].capitalize()}", _table(wording.summary_table(report, mode))]
    blocks += ["## Setting", _list(_setting(report)), "## Method", _list(wording.METHOD)]
    return "\n\n".join(blocks) + "\n"


def _setting(report: BenchReport) -> list[str]:
    items = [f"{key}: {value}" for key, value in wording.setting(report).items()]
    if report.command:
        items.append(f"command: {report.command}")
    items += [f"{target.target}: {wording.what_ran(target)}" for target in report.targets if target.built]
    return items + report.notes


def _table(table: wording.Table) -> str:
    rule = ["---"] * len(table.header)
    return "\n".join(f"| {' | '.join(map(_literal, row))} |" for row in (table.header, rule, *table.rows))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_literal(item)}" for item in items)


def _literal(text: str) -> str:
    """Text that no Markdown renderer takes for markup or a link."""
    return MARKUP.sub(r"\\\g<0>", visible(text))
