"""The options that several commands have, and the kinds of value that they take."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from ..data.request import DTYPES, EFFORTS

# argparse has no public names for these two
Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Group: TypeAlias = argparse._ArgumentGroup

SHORT_DTYPES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "half": "float16"}


def add_statements(group: Group) -> None:
    """--causal, --declare and --arg, which `stated.stated_target` reads."""
    group.add_argument("--causal", action="store_true", help="no position may see a later one; as --declare causal=yes")
    add_assignments(group, "--declare", "KEY=VALUE", "state a profile entry; `explain profile` lists them")
    add_assignments(group, "--arg", "NAME=VALUE", "a constructor argument")


def add_hub_options(group: Group, pretrained: str) -> None:
    """--pretrained, with this help, and --trust-remote-code."""
    group.add_argument("--pretrained", action="store_true", help=pretrained)
    group.add_argument("--trust-remote-code", action="store_true", help="let an hf: model run its repository's code")


def add_case_options(group: Group) -> None:
    """Which cases are run, and where."""
    group.add_argument("--effort", choices=EFFORTS, help="how many cases to try (default: standard)")
    group.add_argument("--seed", type=int, metavar="N", help="draw other cases and weights (default: 0)")
    group.add_argument("--case", help="run this one case, as a replay command gives it")
    group.add_argument("--device", help="such as cuda or mps (default: cpu)")


def add_dtype(group: Group, default: str) -> None:
    """`default` says in words what is used without the option."""
    group.add_argument(
        "--dtype",
        type=lambda name: SHORT_DTYPES.get(name, name),
        choices=DTYPES,
        metavar="DTYPE",
        help=f"{', '.join(DTYPES)} (default: {default})",
    )


def add_assignments(group: Group, flag: str, metavar: str, help: str) -> None:
    """A repeatable option that collects (name, value) pairs."""
    group.add_argument(flag, action="append", default=[], type=assignment, metavar=metavar, help=help)


def add_output(group: Group, flag: str, help: str) -> None:
    group.add_argument(flag, type=output_file, metavar="FILE", help=help)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} must be a name, `=` and a value")
    return name.strip(), value.strip()


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    """The argparse type of a number above 0."""
    wanted = "a whole number" if kind is int else "a number"

    def parse(text: str) -> float:
        with suppress(ValueError):
            if (number := kind(text)) > 0:
                return number
        raise argparse.ArgumentTypeError(f"{text!r} must be {wanted} above 0")

    return parse


def output_file(text: str) -> Path:
    """Refuse before the run what would fail, or do harm, after it."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file")
    if path.suffix == ".py" or ".py:" in text:
        raise argparse.ArgumentTypeError(f"{text!r} looks like a target; name the file that the report should go to")
    return path
