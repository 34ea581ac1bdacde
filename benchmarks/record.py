"""Where the harness's own benchmarks keep their results."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from spec_transformer.data.bench import BenchPlan
from spec_transformer.report.files import write_json
from spec_transformer.runner.bench.gauge import RemoteGauge


def record(path: Path, summary: dict[str, Any], runs: list[Any], plan: BenchPlan, met: bool) -> int:
    """Write a summary with its command, machine and single runs, print it, and return the exit status."""
    with RemoteGauge(plan) as gauge:
        machine = gauge.machine()
    command = shlex.join(["python", *sys.orig_argv[1:]])
    write_json(path, {"command": command, "machine": machine, "met": met, "summary": summary, "runs": runs})
    print(json.dumps(summary, indent=2))
    print(f"{'Met' if met else 'MISSED'}; see {path}")
    return 0 if met else 1
