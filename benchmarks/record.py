"""Where the harness's own benchmarks keep their results."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from spec_transformer.data.bench import BenchPlan
from spec_transformer.runner.bench_gauge import SESSION, RemoteGauge


def record(path: Path, summary: dict[str, Any], runs: list[Any], plan: BenchPlan, met: bool) -> int:
    """Write a summary with its command, machine and single runs, print it, and return the exit status."""
    with RemoteGauge(plan) as gauge:
        machine = gauge.call(f"{SESSION}:machine", plan)
    command = shlex.join(["python", *sys.orig_argv[1:]])
    head = json.dumps({"command": command, "machine": machine, "met": met, "summary": summary}, indent=1)
    lines = ",\n  ".join(json.dumps(run) for run in runs)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{head[:-2]},\n "runs": [\n  {lines}\n ]\n}}\n', encoding="utf-8")
    print(json.dumps(summary, indent=1), f"\n{'Met' if met else 'MISSED'}; see {path}")
    return 0 if met else 1
