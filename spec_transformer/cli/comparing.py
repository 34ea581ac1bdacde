"""What `spec-transformer compare` does: plan, run in a worker, print, write."""

import argparse
import shlex
import time

from ..data.comparison import Comparison, parse_aspects
from ..data.config import read_config
from ..data.request import Target
from ..data.results import EXIT_STATUS, Result, TargetReport
from ..report.comparison import to_json, to_text
from ..report.files import write_json
from ..runner.plan import Plan
from ..runner.process import Worker, WorkerLost
from .console import progress, say, terminal
from .stated import stated_options, stated_target

JOB = "spec_transformer.runner.compare:compare_targets"
PAIRS = ("map", "arg", "arg_a", "arg_b", "declare", "declare_a", "declare_b")
SETTINGS = ("dtype", "device", "seed", "pretrained", "trust_remote_code")


def compare(arguments: argparse.Namespace, worker: Worker) -> int:
    start, config = time.monotonic(), read_config()
    options = parse_aspects(stated_options(arguments, config), arguments.only)
    targets = [Plan([], options, _stated(arguments, side), config).target(getattr(arguments, side)) for side in "ab"]
    steps = ["loading"]

    def step(text: str) -> None:
        steps.append(text)
        progress(text)

    try:
        report = worker.call(JOB, targets, options, dict(arguments.map), timeout=arguments.timeout, on_event=step)
    except WorkerLost as lost:
        error = lost.describe("The comparison", f" during {steps[-1]}")
        report = Comparison([TargetReport(target.name) for target in targets], error=error)
    report.seconds = time.monotonic() - start
    if report.divergence:
        report.divergence.replay = _replay(arguments, report.divergence)
    say(to_text(report, terminal(arguments.verbose)))
    if arguments.json:
        write_json(arguments.json, to_json(report))
    return EXIT_STATUS[report.verdict]


def _stated(arguments: argparse.Namespace, side: str) -> Target:
    values, declared = (
        dict(getattr(arguments, name) + getattr(arguments, f"{name}_{side}")) for name in ("arg", "declare")
    )
    return stated_target(list(values.items()), list(declared.items()))


def _replay(arguments: argparse.Namespace, result: Result) -> str:
    words = ["spec-transformer", "compare", arguments.a, arguments.b, "--only", result.id, "--case", result.case]
    for name in (*PAIRS, *SETTINGS):
        flag, value = f"--{name.replace('_', '-')}", getattr(arguments, name)
        if name in PAIRS:
            words += [word for pair in value for word in (flag, "=".join(pair))]
        elif value:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
