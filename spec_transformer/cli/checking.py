"""What `spec-transformer check` does: plan, run, print, write."""

import argparse
import re
import time
from dataclasses import replace
from pathlib import Path

from ..data.config import FILE, TABLE, Config, parse_only, read_config
from ..data.errors import NoVerdict
from ..data.results import EXIT_STATUS, Report, TargetReport
from ..report.check_page import to_html
from ..report.check_terminal import Transcript
from ..report.files import write_atomically, write_json
from ..report.json_file import read_report, to_json
from ..report.junit import to_junit
from ..report.replacing import require_replaceable
from ..report.text import visible
from ..runner.baseline import Baseline
from ..runner.naming import Selection
from ..runner.plan import Plan
from ..runner.pool import Pool
from ..runner.process import Worker
from . import actions
from .console import progress, say, terminal
from .stated import keeps_old_report, refuse_clashing_files, same_file, stated_options, stated_target

GIGABYTE = 1e9
LONGEST_SCRIPT_NAME = 200  # file systems allow 255 bytes


def check(arguments: argparse.Namespace, first: Worker) -> int:
    refuse_clashing_files(arguments, ("baseline", "json", "junit", "html"))
    config = read_config()
    plan = _plan(arguments, config)
    timeout = arguments.timeout or config.timeout
    memory = arguments.max_memory * GIGABYTE if arguments.max_memory else None
    with actions.commands_paused():
        with Pool(first, progress, timeout, arguments.jobs, memory) as pool:
            report = _run_and_print(plan, pool, Transcript(terminal(arguments.verbose)))
        _write_reports(report, arguments)
        _write_scripts(report, arguments.save_scripts)
    actions.publish(report)
    return EXIT_STATUS[report.verdict]


def _plan(arguments: argparse.Namespace, config: Config) -> Plan:
    names = arguments.targets or [target.name for target in config.targets]
    if not names:
        raise NoVerdict(f"Name a target, as in `spec-transformer check model.py:GPT`. {_where_targets_are_listed()}")
    options = replace(
        stated_options(arguments, config),
        only=parse_only(arguments.only),
        maps=bool(arguments.html),
        scripts=bool(arguments.save_scripts),
    )
    stated = stated_target(arguments.arg, arguments.declare, arguments.causal)
    baseline = None
    if arguments.baseline:
        is_replay = arguments.targets and options.only  # which is about these targets alone
        earlier = read_report(arguments.baseline, wanted=Selection(names) if is_replay else None)
        baseline = Baseline(arguments.baseline, earlier.targets)
    return Plan(names, options, stated, config, baseline)


def _where_targets_are_listed() -> str:
    """In a project's subfolder, advice to run `init` would start a second pyproject.toml."""
    if not FILE.exists():
        for folder in Path.cwd().parents:
            if (folder / FILE).is_file():
                return f"Or run the command in {folder}: only the current folder's {FILE} is read."
    return f"Or list targets under [tool.{TABLE}] in {FILE}: `spec-transformer init` does that for you."


def _run_and_print(plan: Plan, pool: Pool, transcript: Transcript) -> Report:
    """Each target is printed as soon as it is done."""
    start = time.monotonic()
    checked: list[TargetReport] = []
    for target in pool.run(plan):
        checked.append(target)
        say(transcript.target(target))
    report = plan.conclude(checked, time.monotonic() - start)
    for vanished in report.targets[len(checked) :]:
        say(transcript.target(vanished))
    say(transcript.summary(report))
    return report


def _write_reports(report: Report, arguments: argparse.Namespace) -> None:
    may_renew_baseline = report.verdict == "pass" and not arguments.only and not arguments.case
    is_whole = report.verdict != "error" and not any(target.error for target in report.targets)
    if same_file(arguments.json, arguments.baseline) and not may_renew_baseline:
        say(f"{visible(arguments.json)} is kept as it was: only a whole, passing run replaces its own baseline.")
    elif arguments.json and not keeps_old_report(arguments.json, is_whole):
        write_json(arguments.json, to_json(report))
    if arguments.junit:
        write_atomically(arguments.junit, to_junit(report))
    if arguments.html:
        write_atomically(arguments.html, to_html(report))


def _write_scripts(report: Report, folder: Path) -> None:
    """Results hold scripts only if --save-scripts named a folder."""
    for target in report.targets:
        for result in target.results:
            if result.script:
                name = re.sub(r"\W+", "_", f"{target.target} {result.id}").strip("_")
                path = folder / f"{name[-LONGEST_SCRIPT_NAME:]}.py"
                require_replaceable(path, "--save-scripts")
                write_atomically(path, result.script)
                say(f"Wrote {visible(path)}")
