"""Run an asv suite, store its results and publish its pages. asv alone exits 0 when it measured nothing."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from importlib.util import find_spec
from math import isfinite
from pathlib import Path
from typing import Any

from ...data.bench import BenchPlan
from ...data.errors import NoVerdict
from .gauge import RemoteGauge
from .revision import git

Results = dict[str, Any]  # one of asv's result files
ENVIRONMENT = "existing"  # asv's own name for the environment holds the interpreter's path
HASH_LENGTH = 8  # of a commit, in the names of asv's files
MANUAL = 'docs/benchmarks.md shows the files that it needs, under "History with asv".'


def track(conf: Path, device: str | None) -> str:
    """Measure this device's benchmarks as the results of HEAD, publish the pages, and say what was stored."""
    if not find_spec("asv"):
        raise NoVerdict("asv is not installed. Install it with `pip install 'spec-transformer[asv]'`.")
    if device and re.fullmatch(r"cuda:0*[1-9]\d*", device):
        raise NoVerdict("The asv suite uses the first CUDA device. Choose another with CUDA_VISIBLE_DEVICES.")
    results_dir, html_dir = _folders(conf)
    commit = git("-C", str(conf.parent), "rev-parse", "HEAD", failure="asv needs a git repository with a commit.")
    with RemoteGauge(BenchPlan(device=device)) as gauge:
        machine = gauge.machine()
    folder = results_dir / machine_name(machine)

    started = time.time()
    all_ran = _run_suite(conf, machine, commit)
    written = [file for file in folder.glob(f"{commit[:HASH_LENGTH]}-*.json") if file.stat().st_mtime >= started]
    stored = [_store_again(file) for file in written]
    timings = len(values(stored, "track_seconds"))
    if not timings:
        raise NoVerdict(
            "asv measured nothing; see its output above. It needs a suite, and targets in pyproject.toml, which "
            f"`spec-transformer init` lists. {MANUAL}"
        )
    if not _asv(conf, "publish"):
        raise NoVerdict("asv could not publish its pages. See its output above.")

    lines = [f"Stored {timings} timings of commit {commit[:HASH_LENGTH]} in {folder}. The pages are in {html_dir}."]
    if _has_changes(conf.parent, results_dir):
        lines.append("The working tree has uncommitted changes, and they were measured as that commit.")
    if any(values(stored, "track_failures")):
        lines.append("Some workloads FAIL CONFORMANCE, so their timings are no result: see track_failures.")
    if not all_ran:
        raise NoVerdict(" ".join(["Some benchmarks failed; see asv's output above.", *lines]))
    return "\n".join(lines)


def machine_name(machine: dict[str, str]) -> str:
    """After the hardware, since a CI machine has a new host name in every run."""
    model = machine["hardware"].partition(",")[0]
    return re.sub(r"\W+", "-", model).strip("-")


def machine_facts(machine: dict[str, str]) -> dict[str, str]:
    """The fields of asv's machine.json."""
    system = machine["system"].split()[0]
    return {"machine": machine_name(machine), "os": system, "cpu": machine["hardware"]}


def store(folder: Path, results: Results) -> None:
    """Write one commit's results under a name that is the same wherever Python is installed."""
    python = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    portable = results | python | {"env_name": ENVIRONMENT, "params": results["params"] | python}
    path = folder / f"{results['commit_hash'][:HASH_LENGTH]}-{ENVIRONMENT}.json"
    path.write_text(json.dumps(portable) + "\n", encoding="utf-8")


def values(files: Iterable[Results], benchmark: str) -> list[float]:
    """All that the benchmarks of this name measured. asv stores a failure as null, and a skip as NaN."""
    found: list[float | None] = []
    for results in files:
        for name, row in results["results"].items():
            if name.endswith(benchmark):
                found += dict(zip(results["result_columns"], row, strict=False)).get("result") or []
    return [value for value in found if value is not None and isfinite(value)]


def _run_suite(conf: Path, machine: dict[str, str], commit: str) -> bool:
    """Tell asv of the machine, and run the benchmark classes that are named after its device, as `...CostCpu`."""
    _asv(conf, "machine", "--yes", *(f"--{key}={value}" for key, value in machine_facts(machine).items()), quiet=True)
    selection = ["--machine", machine_name(machine), "--bench", rf"{machine['device'].capitalize()}\."]
    return _asv(conf, "run", *selection, "--set-commit-hash", commit, "--show-stderr")


def _store_again(file: Path) -> Results:
    results = json.loads(file.read_bytes())
    file.unlink()
    store(file.parent, results)
    return results


def _has_changes(project: Path, results_dir: Path) -> bool:
    """Whether a tracked file other than the results differs from HEAD."""
    failure = "Cannot read the state of the repository."
    root = Path(git("-C", str(project), "rev-parse", "--show-toplevel", failure=failure))
    changed = git("-C", str(root), "diff", "--name-only", "-z", "HEAD", failure=failure).split("\0")
    return any(not (root / name).is_relative_to(results_dir.resolve()) for name in changed if name)


def _folders(conf: Path) -> tuple[Path, Path]:
    """Where the configuration puts results and pages."""
    from asv.config import Config
    from asv.util import UserError

    try:
        settings = Config.load(str(conf))
    except (UserError, OSError) as error:
        raise NoVerdict(f"asv cannot start: {error} {MANUAL}") from error
    return conf.parent / settings.results_dir, conf.parent / settings.html_dir


def _asv(conf: Path, command: str, *arguments: str, quiet: bool = False) -> bool:
    """Whether the command succeeded."""
    # In an existing environment asv does not tell the suite where the project is, and it drops PYTHONPATH.
    environment = os.environ | {"ASV_CONF_DIR": str(conf.parent.absolute())}
    if paths := os.environ.get("PYTHONPATH"):
        environment["ASV_PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    words = [sys.executable, "-m", "asv", command, "--config", str(conf), *arguments]
    return subprocess.run(words, env=environment, stdout=subprocess.DEVNULL if quiet else None).returncode == 0
