"""Does the CUDA timer agree with `triton.testing.do_bench` on the same calls?"""

import argparse
from pathlib import Path
from statistics import median

from spec_transformer.bench.device import choose
from spec_transformer.bench.protocol import StandardRecipe
from spec_transformer.bench.session import build_meter
from spec_transformer.bench.standard import BACKENDS, usable
from spec_transformer.data.bench import BenchPlan, Mode

from .record import record

PLAN = BenchPlan(device="cuda")
MODES: tuple[Mode, ...] = ("forward", "backward")
LENGTHS = (4096, 8192)
TURNS = 5
TOLERANCE = 0.03


def compare(name: str, mode: Mode, length: int) -> dict:
    """The two timers take turns, so that both see the same clock speeds."""
    from triton.testing import do_bench

    meter = build_meter(StandardRecipe(name), PLAN)
    step = meter.workload.steps[mode](length)
    our_times, their_times = [], []
    for _ in range(TURNS):
        our_times.append(meter.seconds(mode, length))
        their_times.append(do_bench(step.run, return_mode="median") / 1000)  # it gives milliseconds
    ours, theirs = median(our_times), median(their_times)
    return {"workload": name, "mode": mode, "length": length, "ours": ours, "do_bench": theirs, "ratio": ours / theirs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("reports/bench-gpu-timer.json"))
    options = parser.parse_args()
    names = [name for name in ("plain", *BACKENDS) if usable(name, choose(PLAN))]
    runs = [compare(name, mode, length) for name in names for mode in MODES for length in LENGTHS]
    worst = max(abs(run["ratio"] - 1) for run in runs)
    return record(options.out, {"calls": len(runs), "largest difference": worst}, runs, PLAN, worst <= TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
