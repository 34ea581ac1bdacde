"""From the options that several commands have to what they state of the targets and of the run."""

import argparse

from ..data.config import Config, parse_target
from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..runner.replay import parse_value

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
