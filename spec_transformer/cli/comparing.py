"""What `spec-transformer compare` does: plan, run in a worker, print, write."""

import argparse
import shlex
import time

from ..data.comparison import Comparison, parse_aspects
from ..data.config import read_config
from ..data.request import Options, Target
from ..data.results import EXIT_STATUS, Result, TargetReport
from ..report.comparison import to_json, to_text
from ..report.files import write_json
from ..report.replacing import require_replaceable
from ..runner.plan import Plan
from ..runner.process import Worker, WorkerLost
from .console import progress, say, terminal
from .stated import keeps_old_report, stated_options, stated_target

JOB = "spec_transformer.runner.compare:compare_targets"
# The options that a replay repeats, by what they take
ASSIGNMENTS = ("map", "arg", "arg_a", "arg_b", "declare", "declare_a", "declare_b")
VALUES = ("dtype", "device", "seed", "effort")
SWITCHES = ("pretrained", "trust_remote_code")


def compare(arguments: argparse.Namespace, worker: Worker) -> int:
    start = time.monotonic()
    if arguments.json:
        require_replaceable(arguments.json, "--json")
    config = read_config()
    options = parse_aspects(stated_options(arguments, config), arguments.only)
    stated_a = stated_target(arguments.arg + arguments.arg_a, arguments.declare + arguments.declare_a)
    stated_b = stated_target(arguments.arg + arguments.arg_b, arguments.declare + arguments.declare_b)
    a = Plan([], options, stated_a, config).target(arguments.a)
    b = Plan([], options, stated_b, config).target(arguments.b)

    report = _run(worker, [a, b], options, arguments)
    report.seconds = time.monotonic() - start
    if report.divergence:
        report.divergence.replay = _replay(arguments, report.divergence)
    say(to_text(report, terminal(arguments.verbose)))
    if arguments.json and not keeps_old_report(arguments.json, report.verdict != "error"):
        write_json(arguments.json, to_json(report))
    return EXIT_STATUS[report.verdict]


def _run(worker: Worker, targets: list[Target], options: Options, arguments: argparse.Namespace) -> Comparison:
    step = "loading"

    def begin(next_step: str) -> None:
        nonlocal step
        step = next_step
        progress(step)

    try:
        return worker.call(JOB, targets, options, dict(arguments.map), timeout=arguments.timeout, on_event=begin)
    except WorkerLost as lost:
        error = lost.describe("The comparison", f" during {step}")
        return Comparison([TargetReport(target.name) for target in targets], error=error)


def _replay(arguments: argparse.Namespace, result: Result) -> str:
    words = ["spec-transformer", "compare", arguments.a, arguments.b, "--only", result.id, "--case", result.case]
    for name in ASSIGNMENTS:
        for key, value in getattr(arguments, name):
            words += [_flag(name), f"{key}={value}"]
    for name in VALUES:
        if (value := getattr(arguments, name)) is not None:
            words += [_flag(name), str(value)]
    words += [_flag(name) for name in SWITCHES if getattr(arguments, name)]
    return shlex.join(words)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
