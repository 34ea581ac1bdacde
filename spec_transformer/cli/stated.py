"""What the options that several commands have state: of the targets, of the run and of its files."""

import argparse
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from ..data.config import Config, parse_target
from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..report.replacing import holds_a_verdict, require_replaceable
from ..report.text import visible
from ..runner.replay import parse_value
from .console import say

Assignments = list[tuple[str, str]]


def stated_target(arg: Assignments, declare: Assignments, causal: bool = False) -> Target:
    """What --arg, --declare and --causal state."""
    stated = parse_target(arguments={name: parse_value(text) for name, text in arg}, declare=dict(declare))
    if causal:
        if stated.declared.get("causal") is False:
            raise NoVerdict("--causal and --declare causal=no contradict each other. Keep one.")
        stated.declared["causal"] = True
    return stated


def stated_options(arguments: argparse.Namespace, config: Config) -> Options:
    """The options of `add_case_options`, `add_dtype` and `add_hub_options`, over the config's defaults."""
    names = ("effort", "seed", "case", "device", "dtype", "pretrained", "trust_remote_code")
    return config.options(**{name: getattr(arguments, name) for name in names})


def refuse_clashing_files(arguments: argparse.Namespace, options: Sequence[str]) -> None:
    """Refuse two of these options that name one file, and a file to be written that is no report.

    The first option is the report that is read, which --json may renew.
    """
    for one, other in combinations(options, 2):
        path = getattr(arguments, one)
        if (one, other) != (options[0], "json") and same_file(path, getattr(arguments, other)):
            raise NoVerdict(f"--{one.replace('_', '-')} and --{other} both name {path}. Give each a file of its own.")
    for option in options[1:]:
        if path := getattr(arguments, option):
            require_replaceable(path, f"--{option}")


def keeps_old_report(path: Path | None, has_verdict: bool) -> bool:
    """Whether a JSON report stays as it is, because it has a verdict and this run does not. If so, say that."""
    kept = path is not None and not has_verdict and holds_a_verdict(path)
    if kept:
        say(f"{visible(path)} is kept as it was: a run without a verdict replaces no report that has one.")
    return kept


def same_file(one: Path | None, other: Path | None) -> bool:
    return one is not None and other is not None and one.resolve() == other.resolve()
