"""What `spec-transformer bench` does: plan, run, print, write."""

import argparse
import shlex
import sys

from ..data.bench import BenchPlan, BenchReport
from ..data.config import FILE, parse_options, parse_target, read_config
from ..data.errors import NoVerdict
from ..data.results import EXIT_STATUS
from ..report.bench_files import write_reports
from ..report.bench_json import read_report
from ..report.bench_terminal import to_terminal
from ..runner.bench import Run
from ..runner.bench_asv import track
from ..runner.bench_revision import exported
from ..runner.plan import Plan
from ..runner.replay import parse_value
from .console import progress, say, terminal

FILES = ("json", "html", "markdown", "svg")
ABOUT_TARGETS = ("causal", "declare", "arg", "pretrained", "trust_remote_code", "against")


def bench(arguments: argparse.Namespace) -> int:
    if arguments.asv:
        _refuse(arguments, ("targets", *ABOUT_TARGETS, "lengths", "budget", "dtype", *FILES), "with --asv")
        say(track(arguments.asv, arguments.device))
        return 0
    if arguments.from_json:
        _refuse(arguments, ("targets", *ABOUT_TARGETS, "lengths", "budget", "dtype", "device"), "with --from-json")
        report = read_report(arguments.from_json)
    else:
        report = _measure(arguments)
        report.command = shlex.join(["spec-transformer", *sys.argv[1:]])
    say(to_terminal(report, terminal(arguments.verbose)))
    write_reports(report, {kind: path for kind in FILES if (path := getattr(arguments, kind))})
    return EXIT_STATUS[report.verdict]


def _measure(arguments: argparse.Namespace) -> BenchReport:
    names = ("lengths", "modes", "dtype", "device", "budget", "timeout")
    run = Run(BenchPlan(**{name: getattr(arguments, name) for name in names}), progress)
    try:
        if arguments.against_rev is not None:
            checks = _checks(arguments)
            with exported(arguments.against_rev) as revision:
                return run.against_revision(checks, revision)
        if not arguments.targets:
            _refuse(arguments, ABOUT_TARGETS, "without a TARGET")
            return run.standard()
        checks = _checks(arguments)
        return run.targets(checks) if arguments.against is None else run.against(checks, arguments.against)
    finally:
        progress("")


def _checks(arguments: argparse.Namespace) -> Plan:
    """What the command line and the config state of each target."""
    config = read_config()
    names = list(dict.fromkeys(arguments.targets)) or [target.name for target in config.targets]
    if not names:
        raise NoVerdict(f"Name a target, as in `bench model.py:GPT --against-rev main`, or list targets in {FILE}.")
    flags = {"pretrained": arguments.pretrained, "trust_remote_code": arguments.trust_remote_code}
    declare = dict(arguments.declare) | ({"causal": True} if arguments.causal else {})
    stated = parse_target("", {"declare": declare, "arguments": {k: parse_value(v) for k, v in arguments.arg}})
    return Plan(names, parse_options({"effort": "quick"}, (), **flags), stated, config)


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], when: str) -> None:
    for name in names:
        if getattr(arguments, name) or getattr(arguments, name) == "":
            option = "A TARGET" if name == "targets" else f"--{name.replace('_', '-')}"
            raise NoVerdict(f"{option} has no use {when}. See `spec-transformer bench --help`.")
