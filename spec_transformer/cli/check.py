"""`spec-transformer check`: its options."""

import argparse
from pathlib import Path

from ..data.request import LONG_TIMEOUT, TIMEOUT
from .options import Subparsers, add_case_options, add_dtype, add_hub_options, add_output, add_statements, positive

DESCRIPTION = """A TARGET is file.py:Name, package.module:Name, file.py (all Transformer code in it) or hf:NAME (a hub
id, a folder or a model type). With none, the targets of [tool.spec-transformer] in ./pyproject.toml are checked.
A target is code, and runs with your rights."""


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("check", help="find out whether Transformer code is right", description=DESCRIPTION)
    parser.set_defaults(run=run)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="for example model.py:GPT")

    what = parser.add_argument_group("what the target is")
    add_statements(what)
    what.add_argument("--baseline", type=Path, metavar="REPORT.json", help="hold targets to an earlier report")
    add_hub_options(what, pretrained="keep the target's own weights, and load an hf: model's real ones")

    how = parser.add_argument_group("how to check")
    how.add_argument("--only", action="append", metavar="ID-OR-AREA", help="run just these; `explain` lists them")
    add_case_options(how)
    add_dtype(how, default="float32")

    workers = parser.add_argument_group("worker processes")
    workers.add_argument("--jobs", type=positive(int), default=1, metavar="N", help="targets at once (default: 1)")
    workers.add_argument(
        "--timeout",
        type=positive(float),
        metavar="SECONDS",
        help=f"for each target (default: {TIMEOUT}; {LONG_TIMEOUT} for deep effort or hf:)",
    )
    workers.add_argument(
        "--max-memory", type=positive(float), metavar="GB", help="for each worker (default: 80%% of what is free)"
    )

    reports = parser.add_argument_group("reports")
    reports.add_argument("-v", "--verbose", action="store_true", help="list every check, and every failure in full")
    add_output(reports, "--json", "write JSON, which can serve as a baseline")
    add_output(reports, "--junit", "write JUnit XML")
    add_output(reports, "--html", "write one page with pictures and attention maps")
    reports.add_argument("--save-scripts", type=Path, metavar="DIR", help="write a standalone script for each failure")


def run(arguments: argparse.Namespace) -> int:
    from ..runner.start import start_checker

    with start_checker() as first:  # it imports torch while this process imports the rest and reads the config
        from .checking import check

        return check(arguments, first)
