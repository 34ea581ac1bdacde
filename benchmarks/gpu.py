"""Everything that needs a GPU: the tests, the sweep and its report, the timer, the gate and the asv suite.

Run it from the root of the tree. The package need not be installed, and neither asv nor nox is used.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
HAS_CUDA = "import sys, torch; sys.exit(not torch.cuda.is_available())"
# Each step's arguments to `python -m`. The sweep states its lengths, or compiling would use up its time budget.
STEPS = {
    "tests": (
        "pytest -n 10 --maxschedchunk 1 tests/test_gpu.py -o junit_family=xunit1 --junitxml {out}/bench-gpu-tests.xml"
    ),
    "sweep": (
        "spec_transformer bench --device cuda --dtype bfloat16 --lengths 512,1k,2k,4k,8k,16k,32k,64k "
        "--json {out}/bench-gpu.json --html {out}/bench-gpu.html "
        "--markdown {out}/bench-gpu.md --svg {out}/bench-gpu.svg"
    ),
    "timer": "benchmarks.timer --out {out}/bench-gpu-timer.json",
    "gate": (
        "benchmarks.gate --device cuda --length 4096 --equal 12 --slower 12 --per-launch 24 "
        "--out {out}/bench-gpu-gate.json"
    ),
    "asv": "benchmarks.direct --commit {commit} --out {out}/bench-asv",
}


def arguments_of(step: str, out: Path, commit: str) -> list[str]:
    return ["-m", *(word.format(out=out, commit=commit) for word in STEPS[step].split())]


def python(arguments: list[str]) -> int:
    """Run Python on this tree, and return its exit status."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode


def make_portable(junit: Path) -> None:
    """Take the host's name and the paths out of pytest's report."""
    tree = ElementTree.parse(junit)
    for element in tree.iter():
        element.attrib.pop("hostname", None)
        if element.tag == "skipped":
            element.text = None
    tree.write(junit, encoding="utf-8", xml_declaration=True)


def head() -> str:
    """The hash of HEAD, or nothing in a tree that came without git."""
    try:
        return subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS), help="run just these steps")
    parser.add_argument("--out", type=Path, default=Path("reports"), help="the folder for the results")
    parser.add_argument("--commit", help="the full hash for the asv results (default: HEAD)")
    options = parser.parse_args()
    if python(["-c", HAS_CUDA]):
        parser.error("torch sees no CUDA device. Run this on a machine with a GPU and a CUDA build of torch.")
    commit = options.commit or head()
    if "asv" in options.only and not re.fullmatch(r"[0-9a-f]{40,64}", commit):
        parser.error("asv files its results by commit. Without git history, give the full hash with --commit.")
    statuses = {step: python(arguments_of(step, options.out, commit)) for step in options.only}
    if statuses.get("tests") in (0, 1):  # pytest ran them, whether they passed or not
        make_portable(ROOT / options.out / "bench-gpu-tests.xml")
    for step, status in statuses.items():
        print(f"{step}: FAILED with status {status}" if status else f"{step}: ok")
    return 1 if any(statuses.values()) else 0


if __name__ == "__main__":
    raise SystemExit(main())
