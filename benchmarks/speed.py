"""How long does the harness itself take?

One function's default sweep is held against `python -c "import torch"`, and the asv suite under our launcher against
the same suite under asv's default one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from spec_transformer.data.bench import BenchPlan

from .record import record

ROOT = Path(__file__).parents[1]
CONF = json.loads((ROOT / "asv.conf.json").read_bytes())
IMPORT = ["-c", "import torch"]
SWEEP = ["-m", "spec_transformer", "bench", "spec_transformer.reference:attention", "--device", "cpu"]
MOST_IMPORTS = 6  # the sweep may take as long as so many imports of torch
LEAST_SPEEDUP = 5  # of our launcher over asv's default


def seconds(arguments: list[str], **environment: str) -> float:
    """The wall time of Python with these arguments."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
    return round(time.perf_counter() - start, 2)


def suite_seconds(launcher: str | None) -> float:
    """`asv run` on the standard comparison, with its results and its machine file in a temporary folder."""
    conf = CONF | {"repo": str(ROOT), "benchmark_dir": str(ROOT / CONF["benchmark_dir"]), "launch_method": launcher}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "asv.conf.json"
        path.write_text(json.dumps(conf))
        seconds(["-m", "asv", "machine", "--yes", "--config", str(path)], HOME=folder)
        return seconds(["-m", "asv", "run", "--config", str(path), "--bench", r"Standard.*Cpu\."], HOME=folder)


def time_sweep(repeats: int, out: Path) -> int:
    seconds(IMPORT)  # so that no run reads torch from the disk
    runs = [{"import": seconds(IMPORT), "sweep": seconds(SWEEP)} for _ in range(repeats)]
    summary = {name: median(run[name] for run in runs) for name in ("import", "sweep")}
    summary["ratio"] = round(summary["sweep"] / summary["import"], 2)
    return record(out, summary, runs, BenchPlan(device="cpu"), met=summary["ratio"] <= MOST_IMPORTS)


def time_asv(out: Path) -> int:
    ours = CONF["launch_method"]
    run = {ours: suite_seconds(ours), "default": suite_seconds(None)}
    ratio = round(run["default"] / run[ours], 2)
    return record(out, run | {"ratio": ratio}, [run], BenchPlan(device="cpu"), met=ratio >= LEAST_SPEEDUP)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("sweep", "asv"))
    parser.add_argument("--repeats", type=int, default=5, help="of the sweep")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    out = options.out or Path(f"reports/bench-speed-{options.what}.json")
    return time_sweep(options.repeats, out) if options.what == "sweep" else time_asv(out)


if __name__ == "__main__":
    raise SystemExit(main())
