"""The architecture-by-check page."""

from spec_transformer.data.catalogue import CATALOGUE
from spec_transformer.report.page import Markup, badge, page, tag, with_code

from .results import KINDS, Finding, Run, Sweep

MARKS = {"fail": "✗", "error": "?", "pass": "✓", "skip": "·"}  # the worst first
VERDICTS = {"pass": "pass", "fail": "fail", "error": "no verdict"}
LEGEND = "✓ passed. ✗ failed. ? could not be run. A dot: does not apply. A cell shows the worst code path."
STYLE = """
main { max-width: 84rem; }
input { width: min(100%, 30rem); margin: .5rem 0; padding: .4rem .6rem; font: inherit; }
.scroll { max-height: 85vh; overflow: auto; }
table { margin: 0; }
th, td { padding: .15rem .25rem; text-align: center; }
thead th { position: sticky; top: 0; background: var(--page); vertical-align: bottom; }
thead th span { writing-mode: vertical-rl; rotate: 180deg; white-space: nowrap; font-weight: 400; }
tr > :nth-child(-n+3) { text-align: left; white-space: nowrap; }
tbody tr:hover { background: var(--panel); }
summary { margin: 0; }
details p { width: min(26rem, 70vw); white-space: normal; font-size: 13px; }
"""
SCRIPT = """
const box = document.querySelector("input"), rows = [...document.querySelectorAll("tbody tr")];
box.oninput = () => {
  const words = box.value.toLowerCase().split(/\\s+/);
  for (const row of rows) row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
  document.querySelector("output").value = `${rows.filter(row => !row.hidden).length} of ${rows.length}`;
};
box.value = new URLSearchParams(location.search).get("q") ?? "";
box.oninput();
"""


def to_html(sweep: Sweep) -> str:
    titles = [tag("th", title) for title in ("architecture", "group", "verdict")]
    checks = [tag("th", tag("span", id), title=invariant.holds) for id, invariant in CATALOGUE.items()]
    head = tag("thead", tag("tr", *titles, *checks))
    findings = {finding.id: finding for finding in sweep.findings}
    body = tag("tbody", *(_row(runs, findings) for runs in sweep.architectures()))
    sections = []
    for kind, found in sweep.findings_by_kind().items():
        sections += [tag("h2", kind.heading), tag("p", kind.meaning, class_="muted"), *map(_section, found)]
    hint = "Search by name, group, verdict or failed check"
    return page(
        "Architectures by check",
        tag("h1", "Architectures by check"),
        tag("p", sweep.summary),
        tag("p", sweep.setting, class_="muted"),
        tag("p", tag("input", type="search", placeholder=hint, aria_label=hint), " ", tag("output")),
        tag("p", LEGEND, class_="muted"),
        tag("div", tag("table", head, body), class_="scroll"),
        *sections,
        style=STYLE,
        script=SCRIPT,
    )


def _row(runs: list[Run], findings: dict[str, Finding]) -> Markup:
    """One architecture. The spaces keep the words of neighbouring cells apart, for the search."""
    name, group = runs[0].name, runs[0].group
    if notes := dict.fromkeys(note for run in runs for note in _notes(run, findings)):
        name = tag("details", tag("summary", name), *notes)
    verdicts = []
    for run in runs:
        verdicts += [badge(run.verdict, f"{run.path} {VERDICTS[run.verdict]}"), " "]
    marks = [_mark(runs, check) for check in CATALOGUE]
    return tag("tr", tag("td", name, " "), tag("td", group, " "), tag("td", *verdicts), *marks)


def _mark(runs: list[Run], check: str) -> Markup:
    statuses = {run.statuses.get(check) for run in runs}
    for status, mark in MARKS.items():
        if status in statuses:
            return tag("td", mark, class_=status)
    return tag("td")


def _notes(run: Run, findings: dict[str, Finding]) -> list[Markup]:
    """A failure's cause is that of its finding, which a script confirms. The check's own diagnosis can be wrong."""
    notes = [tag("p", variant) for variant in run.variants]
    for problem in run.problems:
        seen = [tag("code", problem.check), f" {problem.text} "]
        if finding := findings.get(problem.finding):
            link = tag("a", finding.title, href=f"#{finding.id}")
            notes.append(tag("p", *seen))
            notes.append(tag("p", f"{KINDS[finding.kind].name}: ", link, ". ", *with_code(finding.explanation)))
        elif not problem.follows:
            notes.append(tag("p", *seen, f"{problem.cause} Untriaged.".strip()))
    if run.error:
        notes.append(tag("p", run.excuse or f"Untriaged. {run.error}"))
    return notes


def _section(finding: Finding) -> Markup:
    paragraphs = [tag("p", *with_code(text)) for text in (finding.explanation, finding.basis) if text]
    if finding.script:
        paragraphs.append(tag("p", tag("a", finding.script, href=finding.script)))
    return tag("section", tag("h3", finding.title, id=finding.id), *paragraphs)
