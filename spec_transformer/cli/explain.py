"""`spec-transformer explain`: the checks and the profile's entries, in words."""

import argparse

from .console import say, terminal
from .options import Subparsers


def register(subparsers: Subparsers) -> None:
    summary = "list the checks, or explain a check, an area or a profile entry"
    parser = subparsers.add_parser("explain", help=summary, description=summary)
    parser.add_argument("word", nargs="?", metavar="ID", help="such as causal.no-leak, mask or profile")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from ..report.manual import explain

    say(explain(arguments.word, terminal()))
    return 0
