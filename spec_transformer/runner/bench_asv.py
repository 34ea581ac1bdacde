"""Run an asv suite, store its results and publish its pages. asv alone exits 0 when it measured nothing."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from math import isfinite
from pathlib import Path
from typing import Any

from ..data.bench import BenchPlan
from ..data.errors import NoVerdict
from .bench_gauge import SESSION, RemoteGauge
from .bench_revision import git

ENVIRONMENT = "existing"  # asv's own name for the environment holds the interpreter's path


def track(conf: Path, device: str | None) -> str:
    """Measure this device's benchmarks as the results of HEAD, and say what was stored."""
    if not find_spec("asv"):
        raise NoVerdict("asv is not installed. Install it with `pip install 'spec-transformer[asv]'`.")
    results, pages = _folders(conf)
    commit = git("-C", str(conf.parent), "rev-parse", "HEAD", failure="asv needs a git repository with a commit.")
    with RemoteGauge(BenchPlan(device=device)) as gauge:
        machine = gauge.call(f"{SESSION}:machine", gauge.plan)
    if device not in (None, "cpu", "cuda", "cuda:0"):
        raise NoVerdict("The asv suite uses the first CUDA device. Choose another with CUDA_VISIBLE_DEVICES.")
    name, started = machine_name(machine), time.time()
    facts = [word for key, value in machine_facts(machine).items() for word in (f"--{key}", value)]
    _asv(conf, "machine", "--yes", *facts, quiet=True)
    selected = f"{machine['device'].capitalize()}\\."
    failed = _asv(conf, "run", "--machine", name, "--set-commit-hash", commit, "--bench", selected, "--show-stderr")
    fresh = [file for file in (results / name).glob(f"{commit[:8]}-*.json") if file.stat().st_mtime >= started]
    stored = [_normalised(file) for file in fresh]
    measured = sum(isfinite(value) for data in stored for value in _values(data, "track_seconds"))
    if not measured:
        raise NoVerdict(
            f"asv measured nothing. See its output above, and check that {conf} names a suite with targets."
        )
    if _asv(conf, "publish"):
        raise NoVerdict("asv could not publish its pages. See its output above.")
    summary = f"Stored {measured} timings of commit {commit[:8]} in {results / name}. The pages are in {pages}."
    if failed:
        raise NoVerdict(f"Some benchmarks failed; see asv's output above. {summary}")
    if any(value > 0 for data in stored for value in _values(data, "track_failures")):
        summary += "\nSome workloads FAIL CONFORMANCE, so their timings are no result: see track_failures."
    return summary


def machine_name(machine: dict[str, str]) -> str:
    """After the hardware, since a CI machine has a new host name in every run."""
    return re.sub(r"\W+", "-", machine["hardware"].partition(",")[0]).strip("-")


def machine_facts(machine: dict[str, str]) -> dict[str, str]:
    """The fields of asv's machine.json."""
    system, _, arch = machine["system"].partition(" ")
    return {"machine": machine_name(machine), "os": system, "arch": arch, "cpu": machine["hardware"]}


def store(folder: Path, data: dict[str, Any]) -> None:
    """Write one commit's results under a name that is the same wherever Python is installed."""
    path = folder / f"{data['commit_hash'][:8]}-{ENVIRONMENT}.json"
    python = {"python": "{}.{}".format(*sys.version_info)}
    portable = data | python | {"env_name": ENVIRONMENT, "params": data["params"] | python}
    path.write_text(json.dumps(portable) + "\n", encoding="utf-8")


def _normalised(file: Path) -> dict[str, Any]:
    data = json.loads(file.read_bytes())
    file.unlink()
    store(file.parent, data)
    return data


def _values(data: dict[str, Any], benchmark: str) -> Iterator[float]:
    column = data["result_columns"].index("result")
    for name, row in data["results"].items():
        if name.endswith(benchmark) and row:
            yield from (value for value in row[column] or [] if value is not None)


def _folders(conf: Path) -> tuple[Path, Path]:
    """Where the configuration puts results and pages."""
    from asv.config import Config
    from asv.util import UserError

    try:
        settings = Config.load(str(conf))
    except (UserError, OSError) as error:
        raise NoVerdict(f"Cannot use {conf}: {error} The manual's page on benchmarks has one to copy.") from error
    return conf.parent / settings.results_dir, conf.parent / settings.html_dir


def _asv(conf: Path, command: str, *arguments: str, quiet: bool = False) -> int:
    """In an existing environment asv does not say where the project is, and it drops PYTHONPATH."""
    environment = os.environ | {"ASV_CONF_DIR": str(conf.parent.absolute())}
    if paths := os.environ.get("PYTHONPATH"):
        environment["ASV_PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    words = [sys.executable, "-m", "asv", command, "--config", str(conf), *arguments]
    return subprocess.run(words, env=environment, stdout=subprocess.DEVNULL if quiet else None).returncode
