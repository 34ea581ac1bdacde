"""`spec-transformer check`: its options. What it does is imported on use, to keep --help quick."""

import argparse
from pathlib import Path

from ..data.request import DTYPES, EFFORTS
from .options import Subparsers, assignment, output_file, positive

TARGETS = """A TARGET is file.py:Name, package.module:Name, file.py (all Transformer code in it) or hf:NAME (a hub id,
a folder or a model type). With none, the targets of [tool.spec-transformer] in ./pyproject.toml are checked.
A target is code, and runs with your rights."""


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("check", help="find out whether Transformer code is right", description=TARGETS)
    parser.set_defaults(run=run)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="for example model.py:GPT")

    add = parser.add_argument_group("what the target is").add_argument
    add("--causal", action="store_true", help="no position may see a later one; short for --declare causal=yes")
    add("--declare", action="append", default=[], type=assignment, metavar="KEY=VALUE", help="state a profile entry")
    add("--arg", action="append", default=[], type=assignment, metavar="NAME=VALUE", help="a constructor argument")
    add("--baseline", type=Path, metavar="REPORT.json", help="hold targets to this report's conventions and passes")
    add("--pretrained", action="store_true", help="load an hf: model's real weights")
    add("--trust-remote-code", action="store_true", help="let an hf: model run the code in its repository")

    add = parser.add_argument_group("how to check").add_argument
    add("--only", action="append", default=[], metavar="ID-OR-AREA", help="run just these; `explain` lists them")
    add("--effort", choices=EFFORTS, help="how many cases to try (default: standard)")
    add("--dtype", choices=DTYPES, metavar="DTYPE", help=f"{', '.join(DTYPES)} (default: float32)")
    add("--device", help="such as cuda or mps (default: cpu)")
    add("--seed", type=int, metavar="N", help="draw other cases and weights (default: 0)")
    add("--case", help="run this one case, as a failure's replay command gives it")
    add(
        "--timeout",
        type=positive(float),
        metavar="SECONDS",
        help="for each target (default: 120; 900 for deep effort or hf:)",
    )
    add("--max-memory", type=positive(float), metavar="GB", help="for each worker (default: 80%% of what is free)")
    add("--jobs", type=positive(int), default=1, metavar="N", help="targets to check at once (default: 1)")

    add = parser.add_argument_group("reports").add_argument
    add("-v", "--verbose", action="store_true", help="list every check, and why any does not apply")
    add("--json", type=output_file, metavar="FILE", help="write JSON, which can serve as a baseline")
    add("--junit", type=output_file, metavar="FILE", help="write JUnit XML")
    add("--html", type=output_file, metavar="FILE", help="write one page with pictures and attention maps")
    add("--save-scripts", type=Path, metavar="DIR", help="write a standalone script that shows each failure")


def run(arguments: argparse.Namespace) -> int:
    from ..runner.start import start_checker

    with start_checker() as first:  # it imports torch while this process imports the rest and reads the config
        from .checking import check

        return check(arguments, first)
