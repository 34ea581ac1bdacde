"""Run the asv suite where asv is not installed, and store the results as asv would."""

import argparse
import json
import time
from collections.abc import Iterator
from itertools import product
from math import nan
from pathlib import Path
from typing import Any

import torch

from spec_transformer.bench.device import choose, describe
from spec_transformer.data.bench import BenchPlan
from spec_transformer.runner.bench.asv import machine_facts, store, values

from .suite import cost

COLUMNS = ["result", "params", "version"]
MACHINE_FORMAT, RESULTS_FORMAT = 1, 2  # the versions of asv's two kinds of file


def rows(benchmark_class: type) -> Iterator[tuple[str, list[Any]]]:
    """Each benchmark of a class by its name in asv, with its COLUMNS."""
    suite = benchmark_class()
    spelt_params = [[repr(value) for value in choices] for choices in suite.params]
    for method in dir(suite):
        if method.startswith("track_"):
            result = [measure(suite, method, params) for params in product(*suite.params)]
            yield f"cost.{benchmark_class.__name__}.{method}", [result, spelt_params, suite.version]


def measure(suite: Any, method: str, params: tuple) -> float:
    torch.cuda.empty_cache()  # asv would start each in a process of its own
    try:
        suite.setup(*params)
        return getattr(suite, method)(*params)
    except NotImplementedError:
        return nan


def run(classes: list[type], device: str, commit: str, results_dir: Path) -> bool:
    """Store the classes' results, and say whether anything was timed."""
    facts = machine_facts(describe(choose(BenchPlan(device=device))))
    results = {
        "version": RESULTS_FORMAT,
        "commit_hash": commit,
        "date": int(time.time() * 1000),
        "params": facts,
        "requirements": {},
        "env_vars": {},
        "result_columns": COLUMNS,
        "results": {name: row for benchmark_class in classes for name, row in rows(benchmark_class)},
    }
    folder = results_dir / facts["machine"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "machine.json").write_text(json.dumps(facts | {"version": MACHINE_FORMAT}) + "\n")
    store(folder, results)
    return bool(values([results], "track_seconds"))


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
