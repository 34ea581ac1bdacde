"""How often does the gate raise a false alarm, and how often does it catch 10% more work?

The old side is plain attention with 10 heads. The new side is the same, or has 11 heads. A trial is the gate's whole
timing decision, forward and backward. Starting a worker takes longer than a trial, so `--per-launch` trials draw
their workers at random from one set of processes, and build new inputs each time. With 1, no process is shared.
"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil

from spec_transformer.bench.gate import compare_times
from spec_transformer.bench.protocol import Recipe
from spec_transformer.data.bench import BenchPlan
from spec_transformer.runner.bench_gauge import RemoteGauge, shared_core

from .record import record

HEADS = {"equal": 10, "slower": 11}
MOST_FALSE_ALARMS, LEAST_CAUGHT = 0.01, 0.95
# Bursts of copying and sleeping, which take the core, the caches and the memory bus in turn.
NEIGHBOUR = """
import random, time
block = bytearray(64 << 20)
while True:
    until = time.monotonic() + random.uniform(0.01, 0.3)
    while time.monotonic() < until:
        bytes(block)
    time.sleep(random.uniform(0, 0.1))
"""


def trial(kind: str, length: int, workers: list[RemoteGauge], stack: ExitStack, plan: BenchPlan) -> dict:
    """One decision. No worker serves two of its rounds."""
    unused = random.sample(workers, len(workers))

    @contextmanager
    def fresh() -> Iterator[tuple[RemoteGauge, RemoteGauge]]:
        while len(unused) < 2:
            workers.append(stack.enter_context(RemoteGauge(plan)))
            unused.append(workers[-1])
        core = shared_core()
        new, old = (unused.pop().load(Recipe.standard("plain", heads=HEADS[side]), core) for side in (kind, "equal"))
        yield new, old

    comparisons = compare_times(fresh, {"forward": length, "backward": length})
    outcomes = {comparison.outcome for comparison in comparisons}
    outcome = next(worst for worst in ("regression", "unclear", "ok") if worst in outcomes)
    return {"new": kind, "outcome": outcome, "ratios": [round(c.ratio or 0, 3) for c in comparisons]}


def summarise(runs: list[dict]) -> dict:
    outcomes = Counter(run["outcome"] for run in runs)
    counts = {outcome: outcomes[outcome] for outcome in ("ok", "regression", "unclear")}
    return {"trials": len(runs), **counts, "median ratio": round(median(r for run in runs for r in run["ratios"]), 3)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--equal", type=int, default=200, help="trials on equal code")
    parser.add_argument("--slower", type=int, default=100, help="trials with 10%% more work")
    parser.add_argument("--per-launch", type=int, default=12)
    parser.add_argument("--neighbours", type=int, default=0, help="busy processes to run alongside")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("reports/bench-gate.json"))
    options = parser.parse_args()
    plan = BenchPlan(device=options.device)
    kinds = ["equal"] * options.equal + ["slower"] * options.slower
    random.shuffle(kinds)
    runs = []
    with ExitStack() as neighbours:
        for _ in range(options.neighbours):
            neighbours.callback(neighbours.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR])).kill)
        psutil.cpu_percent()
        started = time.monotonic()
        for first in range(0, len(kinds), options.per_launch):
            with ExitStack() as stack:
                workers: list[RemoteGauge] = []
                for kind in kinds[first : first + options.per_launch]:
                    runs.append(trial(kind, options.length, workers, stack, plan))
            print(f"{len(runs)} of {len(kinds)} trials", file=sys.stderr)
        load = {"seconds": round(time.monotonic() - started), "percent of all cores in use": psutil.cpu_percent()}
    equal, slower = (summarise([run for run in runs if run["new"] == kind]) for kind in HEADS)
    caught = slower["regression"] + (slower["unclear"] if options.neighbours else 0)  # busy, it may say so instead
    met = equal["regression"] <= MOST_FALSE_ALARMS * equal["trials"] and caught >= LEAST_CAUGHT * slower["trials"]
    return record(options.out, {"equal": equal, "slower": slower, **load}, runs, plan, met)


if __name__ == "__main__":
    raise SystemExit(main())
