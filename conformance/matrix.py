"""`python -m conformance.matrix` runs every check on every plant and writes reports/kill-matrix.md and .json."""

import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from spec_transformer.data.catalogue import CATALOGUE
from spec_transformer.report.files import write_atomically, write_json

from .planting import FAULTS, HERE, VARIANTS, Plant, examine, false_alarms, headlines, misses

Row = dict[str, Any]
PAGE = """\
# Kill matrix

Each fault is a small edit to correct code: the reference, the models in `conformance/specimens/`, or modules of torch
and transformers. Every check runs on each, with seed 0: at quick effort on the faults (at standard where the JSON says
so), and at standard effort on the correct variants. The faults and their labels were written by a model, together
with the checks, so they show that each check can fail and not how often real bugs are caught.

- Faults caught: {caught} of {faults}.
- With one headline, the expected check, part and wording, and a standalone script that fails on the fault and passes
  on the correct code: {explained} of {faults}.
- Checks that catch at least one fault: {killing} of {checks}.
- Correct variants that pass: {passed} of {variants}.

`python -m conformance.matrix` wrote this with torch {torch} and transformers {transformers} on a CPU.
[kill-matrix.json](kill-matrix.json) lists the checks that failed and passed on each; the others do not apply.

## Checks

{by_check}

## Faults

{by_fault}

## Correct variants

{by_variant}
"""


def row(plant: Plant) -> Row:
    report = examine(plant)
    return {
        "name": plant.name,
        "target": plant.target,
        "faulty": bool(plant.check),
        "effort": plant.effort,
        "verdict": report.verdict,
        "headlines": [{"id": r.id, "part": r.part, "reason": r.reason, "cause": r.cause} for r in headlines(report)],
        **{status: [r.id for r in report.results if r.status == status] for status in ("fail", "pass", "error")},
        "problems": (misses if plant.check else false_alarms)(plant, report),
    }


def publish(rows: list[Row], folder: Path) -> bool:
    """Returns whether all is as it should be."""
    faults, variants = [r for r in rows if r["faulty"]], [r for r in rows if not r["faulty"]]
    kills = {id: sum(id in fault["fail"] for fault in faults) for id in CATALOGUE}
    summary = {
        "faults": len(faults),
        "caught": sum(fault["verdict"] == "fail" for fault in faults),
        "explained": sum(not fault["problems"] for fault in faults),
        "checks": len(kills),
        "killing": sum(map(bool, kills.values())),
        "variants": len(variants),
        "passed": sum(variant["verdict"] == "pass" for variant in variants),
    }
    versions = {name: version(name) for name in ("torch", "transformers")}
    leading = [headline["id"] for fault in faults for headline in fault["headlines"]]
    tables = {
        "by_check": table(
            ["Check", "Faults caught", "As the headline", "Variants passed"],
            ([id, kills[id], leading.count(id), sum(id in v["pass"] for v in variants)] for id in CATALOGUE),
        ),
        "by_fault": table(["Fault", "In", "Headline", "Part", "The report says", "Also caught by"], map(cells, faults)),
        "by_variant": table(
            ["Variant", "In", "Verdict", "Checks passed"],
            (
                [v["name"], f"`{v['target']}`", " ".join([v["verdict"], *v["problems"]]), len(v["pass"])]
                for v in variants
            ),
        ),
    }
    write_json(folder / "kill-matrix.json", {"format": 1, "versions": versions, "summary": summary, "plants": rows})
    write_atomically(folder / "kill-matrix.md", PAGE.format(**summary, **versions, **tables))
    return all(kills.values()) and not any(each["problems"] for each in rows)


def cells(fault: Row) -> list[str]:
    headline = next(iter(fault["headlines"]), {"id": "**missed**", "part": "", "cause": "", "reason": ""})
    said = " ".join([headline["cause"] or headline["reason"], *(f"**Wrong:** {p}" for p in fault["problems"])])
    others = ", ".join(id for id in fault["fail"] if id != headline["id"])
    return [fault["name"], f"`{fault['target']}`", headline["id"], headline["part"], said, others]


def table(heading: list[str], rows: Iterable[list[Any]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def main() -> int:
    rows = []
    for plant in [*FAULTS.values(), *VARIANTS.values()]:
        rows.append(row(plant))
        print(f"{plant.name}: {'; '.join(rows[-1]['problems']) or 'as expected'}", flush=True)
    return 0 if publish(rows, HERE.parent / "reports") else 1


if __name__ == "__main__":
    sys.exit(main())
