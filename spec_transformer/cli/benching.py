"""What `spec-transformer bench` does: plan, run, print, write."""

import argparse
import shlex
import sys
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from ..data.bench import BenchPlan, BenchReport
from ..data.config import FILE, read_config
from ..data.errors import NoVerdict
from ..data.request import Options
from ..data.results import EXIT_STATUS
from ..report.bench.files import FORMATS, write_reports
from ..report.bench.json_file import read_report
from ..report.bench.terminal import to_terminal
from ..runner.bench.asv import track
from ..runner.bench.revision import exported
from ..runner.bench.run import Run
from ..runner.plan import Plan
from .console import progress, say, terminal
from .stated import keeps_old_report, refuse_clashing_files, stated_target

# Groups of options, by their names in the namespace
ABOUT_TARGETS = ("targets", "causal", "declare", "arg", "pretrained", "trust_remote_code", "against")
ABOUT_MEASURING = tuple(field.name for field in fields(BenchPlan))
NOT_SVG = (".png", ".jpg", ".jpeg", ".pdf")


def bench(arguments: argparse.Namespace) -> int:
    if arguments.asv:
        unused = [name for name in (*ABOUT_TARGETS, *ABOUT_MEASURING, *FORMATS) if name != "device"]
        _refuse(arguments, unused, "with --asv")
        say(track(arguments.asv, arguments.device))
        return 0
    paths = _report_paths(arguments)
    if arguments.from_json:
        _refuse(arguments, (*ABOUT_TARGETS, *ABOUT_MEASURING), "with --from-json")
        report = read_report(arguments.from_json)
    else:
        report = _measure(arguments)
        report.command = shlex.join(["spec-transformer", *sys.argv[1:]])
    say(to_terminal(report, terminal(arguments.verbose)))
    if keeps_old_report(paths.get("json"), report.verdict != "error"):
        del paths["json"]
    write_reports(report, paths)
    return EXIT_STATUS[report.verdict]


def _measure(arguments: argparse.Namespace) -> BenchReport:
    run = Run(BenchPlan(**_given(arguments, ABOUT_MEASURING)), progress)
    try:
        if arguments.against_rev is not None:
            checks = _checks(arguments)
            with exported(arguments.against_rev) as revision:
                return run.against_revision(checks, revision)
        if not arguments.targets:
            _refuse(arguments, ABOUT_TARGETS, "without a TARGET")
            return run.standard()
        if arguments.against is not None:
            return run.against(_checks(arguments), arguments.against)
        return run.targets(_checks(arguments))
    finally:
        progress("")


def _checks(arguments: argparse.Namespace) -> Plan:
    """What the command line and the config state of each target."""
    config = read_config()
    names = list(dict.fromkeys(arguments.targets)) or [target.name for target in config.targets]
    if not names:
        raise NoVerdict(f"Name a target, as in `bench model.py:GPT --against-rev main`, or list targets in {FILE}.")
    options = Options(effort="quick", pretrained=arguments.pretrained, trust_remote_code=arguments.trust_remote_code)
    return Plan(names, options, stated_target(arguments.arg, arguments.declare, arguments.causal), config)


def _report_paths(arguments: argparse.Namespace) -> dict[str, Path]:
    """The file for each format that is asked for."""
    refuse_clashing_files(arguments, ("from_json", *FORMATS))
    if arguments.svg and arguments.svg.suffix.lower() in NOT_SVG:
        raise NoVerdict(f"--svg writes SVG alone. Name the file {arguments.svg.with_suffix('.svg')}, and convert it.")
    return _given(arguments, FORMATS)


def _given(arguments: argparse.Namespace, names: Iterable[str]) -> dict:
    """Those of these options that are on the command line."""
    return {name: value for name in names if (value := getattr(arguments, name)) not in (None, False, [])}


def _refuse(arguments: argparse.Namespace, names: Iterable[str], when: str) -> None:
    for name in _given(arguments, names):
        option = "A TARGET" if name == "targets" else f"--{name.replace('_', '-')}"
        raise NoVerdict(f"{option} has no use {when}. See `spec-transformer bench --help`.")
