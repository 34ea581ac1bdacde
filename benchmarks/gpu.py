"""Everything that needs a GPU: the tests, the sweep and its report, the timer, the gate and the asv suite.

Run it from the root of the tree. The package need not be installed, and neither asv nor nox is used.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HAS_CUDA = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def commands(out: Path, commit: str) -> dict[str, list[str]]:
    """Each step's arguments to Python."""
    formats = {"json": "json", "html": "html", "markdown": "md", "svg": "svg"}
    reports = [word for kind, suffix in formats.items() for word in (f"--{kind}", f"{out}/bench-gpu.{suffix}")]
    trials = ["--length", "4096", "--equal", "40", "--slower", "20", "--per-launch", "20"]
    return {
        "tests": ["-m", "pytest", "tests/test_gpu.py", f"--junitxml={out}/bench-gpu-tests.xml"],
        "sweep": ["-m", "spec_transformer", "bench", "--device", "cuda", "--dtype", "bfloat16", *reports],
        "timer": ["-m", "benchmarks.timer", "--out", f"{out}/bench-gpu-timer.json"],
        "gate": ["-m", "benchmarks.gate", "--device", "cuda", *trials, "--out", f"{out}/bench-gpu-gate.json"],
        "asv": ["-m", "benchmarks.direct", "--commit", commit, "--out", f"{out}/bench-asv"],
    }


def python(arguments: list[str]) -> int:
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode


def head() -> str:
    try:
        return subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    known = list(commands(Path(), ""))
    parser.add_argument("--only", nargs="+", choices=known, default=known, help="run just these steps")
    parser.add_argument("--out", type=Path, default=Path("reports"), help="the folder for the results")
    parser.add_argument("--commit", help="the full hash for the asv results (default: HEAD)")
    options = parser.parse_args()
    if python(["-c", HAS_CUDA]):
        parser.error("torch sees no CUDA device. Run this on a machine with a GPU and a CUDA build of torch.")
    commit = options.commit or head()
    if "asv" in options.only and not re.fullmatch(r"[0-9a-f]{40,64}", commit):
        parser.error("asv files its results by commit. Without git history, give the full hash with --commit.")
    steps = commands(options.out, commit)
    statuses = {name: python(steps[name]) for name in options.only}
    for name, status in statuses.items():
        print(f"{name}: {f'FAILED with status {status}' if status else 'ok'}")
    return int(any(statuses.values()))


if __name__ == "__main__":
    raise SystemExit(main())
