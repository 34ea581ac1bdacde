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
from spec_transformer.bench.protocol import StandardRecipe
from spec_transformer.data.bench import BenchPlan
from spec_transformer.runner.bench.gauge import RemoteGauge, shared_core

from .record import record

HEADS = {"equal": 10, "slower": 11}
MOST_FALSE_ALARMS, LEAST_CAUGHT = 0.01, 0.95  # as shares of the trials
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


def launch(kinds: list[str], length: int, plan: BenchPlan) -> Iterator[dict]:
    """A trial of each kind, on one set of workers."""
    workers: list[RemoteGauge] = []
    with ExitStack() as stack:

        def each_once() -> Iterator[RemoteGauge]:
            """The workers in a random order, and new ones when those run out."""
            yield from random.sample(workers, len(workers))
            while True:
                workers.append(stack.enter_context(RemoteGauge(plan)))
                yield workers[-1]

        for kind in kinds:
            yield trial(kind, length, each_once())


def trial(kind: str, length: int, workers: Iterator[RemoteGauge]) -> dict:
    """One decision of the gate. No worker serves two of its rounds."""

    @contextmanager
    def fresh() -> Iterator[tuple[RemoteGauge, RemoteGauge]]:
        new, old = next(workers), next(workers)
        core = shared_core()
        new.load(StandardRecipe("plain", HEADS[kind]), core)
        old.load(StandardRecipe("plain", HEADS["equal"]), core)
        yield new, old

    results = compare_times(fresh, {"forward": length, "backward": length})
    outcome = max((result.outcome for result in results), key=["ok", "unclear", "regression"].index)
    return {"new": kind, "outcome": outcome, "ratios": [round(result.ratio or 0, 3) for result in results]}


@contextmanager
def busy_neighbours(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            stack.callback(neighbour.kill)
        yield


def summarise(runs: list[dict], kind: str) -> dict:
    runs = [run for run in runs if run["new"] == kind]
    outcomes = Counter(run["outcome"] for run in runs)
    return {
        "trials": len(runs),
        **{outcome: outcomes[outcome] for outcome in ("ok", "regression", "unclear")},
        "median ratio": round(median(ratio for run in runs for ratio in run["ratios"]), 3),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--equal", type=int, default=200, help="trials on equal code")
    parser.add_argument("--slower", type=int, default=100, help="trials with 10%% more work")
    parser.add_argument("--per-launch", type=int, default=12, help="trials that share one set of workers")
    parser.add_argument("--neighbours", type=int, default=0, help="busy processes to run alongside")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("reports/bench-gate.json"))
    options = parser.parse_args()
    plan = BenchPlan(device=options.device)
    kinds = ["equal"] * options.equal + ["slower"] * options.slower
    random.shuffle(kinds)

    runs: list[dict] = []
    with busy_neighbours(options.neighbours):
        psutil.cpu_percent()  # the next call reports on the time since this one
        started = time.monotonic()
        for first in range(0, len(kinds), options.per_launch):
            runs += launch(kinds[first : first + options.per_launch], options.length, plan)
            print(f"{len(runs)} of {len(kinds)} trials", file=sys.stderr)
        load = {"seconds": round(time.monotonic() - started), "percent of all cores in use": psutil.cpu_percent()}

    equal, slower = summarise(runs, "equal"), summarise(runs, "slower")
    caught = slower["regression"]
    if options.neighbours:  # on a busy machine the gate may say that it cannot tell
        caught += slower["unclear"]
    met = equal["regression"] <= MOST_FALSE_ALARMS * equal["trials"] and caught >= LEAST_CAUGHT * slower["trials"]
    return record(options.out, {"equal": equal, "slower": slower, **load}, runs, plan, met)


if __name__ == "__main__":
    raise SystemExit(main())
