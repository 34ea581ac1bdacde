"""The architecture-by-check page."""

from ..data.catalogue import CATALOGUE
from .matrix import Finding, Matrix, Run
from .page import Markup, badge, page, tag

MARKS = {"fail": "✗", "error": "?", "pass": "✓", "skip": "·"}  # in order of rank
VERDICTS = {"pass": "pass", "fail": "fail", "error": "no verdict"}
LEGEND = "✓ passed   ✗ failed   ? applies, and could not be run   · does not apply. A cell shows the worst code path."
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


def to_html(matrix: Matrix) -> str:
    checks = [tag("th", tag("span", id), title=invariant.holds) for id, invariant in CATALOGUE.items()]
    head = tag("tr", *(tag("th", title) for title in ("architecture", "group", "verdict")), *checks)
    rows = [_row(runs) for runs in matrix.architectures().values()]
    hint = "Search by name, group, verdict or failed check"
    return page(
        "Architectures by check",
        tag("h1", "Architectures by check"),
        tag("p", matrix.summary),
        tag("p", matrix.setting, class_="muted"),
        tag("p", tag("input", type="search", placeholder=hint, aria_label=hint), " ", tag("output")),
        tag("p", LEGEND, class_="muted"),
        tag("div", tag("table", tag("thead", head), tag("tbody", *rows)), class_="scroll"),
        tag("h2", "Findings"),
        *(part for finding in matrix.findings for part in _finding(finding)),
        style=STYLE,
        script=SCRIPT,
    )


def _row(runs: list[Run]) -> Markup:
    notes = dict.fromkeys(note for run in runs for note in _notes(run))
    name = tag("details", tag("summary", runs[0].name), *notes) if notes else runs[0].name
    verdicts = [part for run in runs for part in (badge(run.verdict, f"{run.path} {VERDICTS[run.verdict]}"), " ")]
    cells = []
    for id in CATALOGUE:
        status = next((status for status in MARKS if any(run.statuses.get(id) == status for run in runs)), None)
        cells.append(tag("td", MARKS[status], class_=status) if status else tag("td"))
    return tag("tr", tag("td", name, " "), tag("td", runs[0].group, " "), tag("td", *verdicts), *cells)


def _notes(run: Run) -> list[Markup]:
    notes = [tag("p", variant) for variant in run.variants]
    for problem in run.problems:
        link = tag("a", problem.finding, href=f"#{problem.finding}") if problem.finding else "Untriaged."
        notes.append(tag("p", tag("code", problem.check), f" {problem.text} ", link))
    return notes + [tag("p", run.excuse or f"Untriaged. {run.error}")] * bool(run.error)


def _finding(finding: Finding) -> list[Markup]:
    proof = tag("a", finding.script, href=finding.script) if finding.script else "A false alarm of this product."
    return [tag("h3", finding.title, id=finding.id), tag("p", finding.explanation, " ", proof)]
