"""The HTML report of `bench`."""

from collections.abc import Iterator

from ...data.bench import MODES, OUTCOME_VERDICTS, BenchReport, Measured
from ..page import Markup, badge, page, table, tag
from . import plot, wording

MOST_UNFOLDED = 2  # with more targets than this, each one's points are folded away
STYLE = """
main { max-width: 76rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: .5rem; }
.plots svg { width: 100%; max-width: 34rem; }
.numbers td { white-space: nowrap; font-size: 14px; font-variant-numeric: tabular-nums; }
.summary td:first-child { white-space: normal; overflow-wrap: anywhere; min-width: 9rem; }
.summary td:last-child { white-space: normal; }
"""


def to_html(report: BenchReport) -> str:
    return page(f"spec-transformer bench: {report.verdict}", *_body(report), style=STYLE + plot.STYLE)


def _body(report: BenchReport) -> Iterator[Markup]:
    yield tag("h1", f"{wording.TITLE} ", badge(report.verdict))
    yield tag("p", wording.caption(report), class_="muted")
    for target in report.targets:
        yield from _problems(target)
        yield from _gate(target)

    for mode in report.modes:
        yield tag("h2", MODES[mode].capitalize())
        yield tag("div", *plot.plots(report, mode), class_="plots")
        yield tag("div", table(*wording.summary_table(report, mode)), class_="numbers summary")

    yield tag("h2", "Every point")
    yield from (_points(target, report) for target in report.targets if target.curves)

    setting = wording.setting(report)
    yield tag("h2", "Setting")
    yield table(setting.keys(), [setting.values()])
    if report.command:
        yield tag("pre", report.command)
    yield from (tag("p", note) for note in report.notes)

    yield tag("h2", "Method")
    yield tag("p", "In the plots, a band is a fitted slope over the lengths that it was fitted to.")
    yield from (tag("p", paragraph) for paragraph in wording.METHOD)


def _problems(target: Measured) -> Iterator[Markup]:
    if problems := wording.problems(target):
        yield tag("h2", target.target, " ", badge("fail" if target.conformance == "fail" else "error"))
        yield from (tag("pre", problem) for problem in problems)


def _gate(target: Measured) -> Iterator[Markup]:
    rows = []
    for result in target.gate:
        outcome = badge(OUTCOME_VERDICTS[result.outcome], wording.OUTCOMES[result.outcome])
        rows.append([outcome, MODES[result.mode], result.quantity, result.reason])
    if rows:
        yield tag("h2", f"{wording.label(target)} against {target.against}")
        yield table(["Outcome", "Mode", "Quantity", "New against old"], rows)


def _points(target: Measured, report: BenchReport) -> Markup:
    parts = [tag("summary", wording.label(target)), tag("p", tag("code", wording.what_ran(target)), class_="muted")]
    for mode, curve in target.curves.items():
        parts.append(tag("h3", MODES[mode].capitalize()))
        if curve.points:
            parts.append(tag("div", table(*wording.point_table(curve, report.ceilings)), class_="numbers"))
        parts.append(tag("p", "\n".join(wording.conclusions(curve))))
    if len(report.targets) > MOST_UNFOLDED:
        return tag("details", *parts)
    return tag("details", *parts, open="")
