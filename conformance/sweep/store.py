"""Finished runs on disk, one file each, so that shards merge by copying and an interruption loses one run."""

import json
from dataclasses import asdict
from pathlib import Path

from spec_transformer.report.files import write_json

from .entries import versions
from .results import Problem, Run


def encode(run: Run) -> dict:
    return {"id": run.id, "versions": versions(), "run": asdict(run)}


def decode(record: dict) -> Run:
    problems = [Problem(**fields) for fields in record["run"]["problems"]]
    return Run(**record["run"] | {"problems": problems})


def save(folder: Path, record: dict) -> None:
    write_json(folder / f"{record['id'].replace('/', '+')}.json", record)


def load(folder: Path) -> dict[str, dict]:
    """The records by id. Those made with other versions do not count."""
    records = (json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json")))
    return {record["id"]: record for record in records if record["versions"].items() <= versions().items()}
