"""`spec-transformer init`: its options."""

import argparse

from .options import Subparsers, positive

DESCRIPTION = """Find the Transformer code under this folder and add it to [tool.spec-transformer] in pyproject.toml,
leaving the rest of that file as it is. Files that look like Transformer code are imported, so their top level runs."""


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("init", help="list a project's targets in pyproject.toml", description=DESCRIPTION)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders to search (default: this folder)")
    parser.add_argument(
        "--timeout", type=positive(float), default=30, metavar="SECONDS", help="for each import (default: %(default)s)"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .initialising import initialise

    return initialise(arguments.paths or ["."], arguments.timeout)
