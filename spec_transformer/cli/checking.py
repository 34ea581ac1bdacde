"""What `spec-transformer check` does: plan, run, print, write."""

import argparse
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

from ..data.config import FILE, TABLE, Config, parse_options, parse_settings, parse_target, read_config
from ..data.errors import NoVerdict
from ..data.request import Target
from ..data.results import EXIT_STATUS, Report
from ..report import github
from ..report.check_page import to_html
from ..report.files import write_atomically, write_json
from ..report.json_file import read_report, to_json
from ..report.junit import to_junit
from ..report.text import visible
from ..runner.plan import Baseline, Plan
from ..runner.pool import PATIENT_SECONDS, Pool
from ..runner.process import Worker
from ..runner.replay import parse_value
from .console import progress, say, terminal


def check(arguments: argparse.Namespace, first: Worker) -> int:
    start = time.monotonic()
    _refuse_clashes(arguments)
    config = read_config()
    settings = config.settings | parse_settings(vars(arguments))
    timeout = settings.get("timeout", PATIENT_SECONDS if settings.get("effort") == "deep" else None)
    plan = _plan(arguments, config, settings)
    screen, reports = terminal(arguments.verbose), []
    with _plain_log(), Pool(first, progress, timeout, arguments.jobs, (arguments.max_memory or 0) * 1e9) as pool:
        for target in pool.run(plan):
            reports.append(target)
            say(screen.target(target))
        report = plan.conclude(reports, time.monotonic() - start)
        for target in report.targets[len(reports) :]:
            say(screen.target(target))
        say(screen.summary(report))
        _write_files(report, arguments)
    _tell_github(report)
    return EXIT_STATUS[report.verdict]


def _refuse_clashes(arguments: argparse.Namespace) -> None:
    """No report may overwrite another, and only JSON the baseline."""
    files = {
        name: path.resolve() for name in ("baseline", "json", "junit", "html") if (path := getattr(arguments, name))
    }
    for one, other in combinations(files, 2):
        if files[one] == files[other] and other != "json":
            raise NoVerdict(f"--{one} and --{other} both name {getattr(arguments, one)}. Give each a file of its own.")


def _plan(arguments: argparse.Namespace, config: Config, settings: dict) -> Plan:
    names = arguments.targets or [target.name for target in config.targets]
    if not names:
        raise NoVerdict(
            f"Name a target, as in `spec-transformer check model.py:GPT`. This folder has no {FILE} with targets in "
            f"[tool.{TABLE}]; `spec-transformer init` writes them, in the project's root."
        )
    options = parse_options(
        settings,
        arguments.only,
        case=arguments.case,
        pretrained=arguments.pretrained,
        trust_remote_code=arguments.trust_remote_code,
        maps=bool(arguments.html),
        scripts=bool(arguments.save_scripts),
    )
    baseline = arguments.baseline and Baseline(arguments.baseline, read_report(arguments.baseline).targets)
    if baseline and arguments.targets and options.only:  # a replay, which is about these targets alone
        baseline = baseline.narrowed(names)
    return Plan(names, options, stated_target(arguments), config, baseline)


def stated_target(arguments: argparse.Namespace) -> Target:
    """What --causal, --declare and --arg state of every target."""
    values = {name: parse_value(text) for name, text in arguments.arg}
    stated = parse_target("", {"declare": dict(arguments.declare), "arguments": values})
    if arguments.causal and not stated.declared.setdefault("causal", True):
        raise NoVerdict("--causal and --declare causal=no contradict each other. Keep one.")
    return stated


def _write_files(report: Report, arguments: argparse.Namespace) -> None:
    renews = arguments.json and arguments.baseline and arguments.json.resolve() == arguments.baseline.resolve()
    if renews and (report.verdict != "pass" or arguments.only or arguments.case):
        say(f"{visible(arguments.json)} is kept as it was: only a whole, passing run replaces its own baseline.")
    elif arguments.json:
        write_json(arguments.json, to_json(report))
    if arguments.junit:
        write_atomically(arguments.junit, to_junit(report))
    if arguments.html:
        write_atomically(arguments.html, to_html(report))
    for target in report.targets:
        for result in target.results:
            if result.script:
                path = arguments.save_scripts / (
                    re.sub(r"\W+", "_", f"{target.target} {result.id}").strip("_")[-200:] + ".py"
                )
                write_atomically(path, result.script)
                say(f"Wrote {visible(path)}")


def _on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextmanager
def _plain_log() -> Iterator[None]:
    """GitHub obeys a line such as `::error::` wherever it comes from. Turn that off while targets' text is printed."""
    token = os.urandom(16).hex()
    if _on_github():
        say(f"::stop-commands::{token}")
    try:
        yield
    finally:
        progress("")
        if _on_github():
            say(f"::{token}::")


def _tell_github(report: Report) -> None:
    if not _on_github():
        return
    for command in github.annotations(report, Path(os.environ.get("GITHUB_WORKSPACE", "."))):
        say(command)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(github.job_summary(report))
