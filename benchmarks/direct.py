"""Run the asv suite where asv is not installed, and store the results as asv would."""

import argparse
import json
import time
from collections.abc import Iterator
from itertools import product
from math import isfinite
from pathlib import Path
from typing import Any

import torch

from spec_transformer.bench.device import choose, describe
from spec_transformer.data.bench import BenchPlan
from spec_transformer.runner.bench_asv import machine_facts, store

from .suite import cost


def results(benchmarks: type) -> Iterator[tuple[str, list[Any]]]:
    """Each benchmark of a class by its name in asv, with a row of result, params and version."""
    suite = benchmarks()
    for method in (name for name in dir(suite) if name.startswith("track_")):
        values = []
        for params in product(*suite.params):
            try:
                suite.setup(*params)
                values.append(getattr(suite, method)(*params))
            except NotImplementedError:
                values.append(float("nan"))
            torch.cuda.empty_cache()
        params_text = [list(map(repr, options)) for options in suite.params]
        yield f"cost.{benchmarks.__name__}.{method}", [values, params_text, suite.version]


def run(classes: list[type], device: str, commit: str, folder: Path) -> bool:
    """Store the classes' results, and say whether anything was timed."""
    rows = {name: row for benchmarks in classes for name, row in results(benchmarks)}
    facts = machine_facts(describe(choose(BenchPlan(device=device))))
    folder /= facts["machine"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "machine.json").write_text(json.dumps(facts | {"version": 1}) + "\n")
    data = {"version": 2, "commit_hash": commit, "date": int(time.time() * 1000), "params": facts, "results": rows}
    store(folder, data | {"requirements": {}, "env_vars": {}, "result_columns": ["result", "params", "version"]})
    return any(isfinite(value) for name, row in rows.items() if name.endswith("seconds") for value in row[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", required=True, help="the full hash of the commit that this tree is")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--out", type=Path, default=Path("reports/bench-asv"))
    options = parser.parse_args()
    classes = [value for name, value in vars(cost).items() if name.endswith(options.device.capitalize())]
    return 0 if run(classes, options.device, options.commit, options.out) else 1


if __name__ == "__main__":
    raise SystemExit(main())
