"""The HTML report of `bench`."""

from collections.abc import Iterator

from ..data.bench import MODES, BenchReport, Measured
from . import bench_plot
from . import bench_text as text
from .page import Markup, badge, page, table, tag

STYLE = """
main { max-width: 76rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: .5rem; }
.plots svg { width: 100%; max-width: 34rem; }
.numbers td { white-space: nowrap; font-size: 14px; font-variant-numeric: tabular-nums; }
"""


def to_html(report: BenchReport) -> str:
    body = [tag("h1", "Cost against length ", badge(report.verdict))]
    body.append(tag("p", ", ".join(report.machine.get(key, "") for key in ("hardware", "dtype")), class_="muted"))
    for target in report.targets:
        body += _verdicts(target)
    for mode in text.modes(report):
        body += [tag("h2", MODES[mode].capitalize()), tag("div", *bench_plot.plots(report, mode), class_="plots")]
        body.append(tag("div", table(*text.summary_table(report, mode)), class_="numbers"))
    body += [tag("h2", "Every point"), *(_points(target, report) for target in report.targets if target.curves)]
    body += [tag("h2", "Setting"), table(text.setting(report), [text.setting(report).values()])]
    body += [tag("pre", report.command)] if report.command else []
    body += [tag("p", note) for note in report.notes]
    body += [
        tag("h2", "Method"),
        tag("p", "In the plots, a band is a fitted slope over the lengths that it was fitted to."),
    ]
    body += [tag("p", paragraph) for paragraph in text.METHOD]
    return page(f"spec-transformer bench: {report.verdict}", *body, style=STYLE + bench_plot.STYLE)


def _verdicts(target: Measured) -> Iterator[Markup]:
    if problems := text.problems(target):
        yield tag("h2", target.target, " ", badge("fail" if target.conformance == "fail" else "error"))
        yield from (tag("pre", problem) for problem in problems)
    if target.gate:
        rows = [(badge(*text.OUTCOMES[c.outcome]), MODES[c.mode], c.quantity, c.reason) for c in target.gate]
        yield tag("h2", f"{text.label(target)} against {target.against}")
        yield table(["Outcome", "Mode", "Quantity", "New against old"], rows)


def _points(target: Measured, report: BenchReport) -> Markup:
    parts = [tag("summary", text.label(target)), tag("p", tag("code", target.built), class_="muted")]
    for mode, curve in target.curves.items():
        parts.append(tag("h3", MODES[mode].capitalize()))
        if curve.points:
            parts.append(tag("div", table(*text.point_table(curve, report.ceilings)), class_="numbers"))
        parts.append(tag("p", "\n".join(text.conclusions(curve))))
    return tag("details", *parts, **({"open": ""} if len(report.targets) <= 2 else {}))
