"""`spec-transformer compare`: its options. What it does is imported on use, to keep --help quick."""

import argparse

from .options import Subparsers, add_assignments, add_case_options, add_dtype, add_hub_options, add_output, positive

DESCRIPTION = """Give B the weights of A, run both on the same cases, forward, backward and through their caches, and
name the first part where they diverge. A and B are targets as for `check`. Exit status: 0 they agree, 1 they diverge,
2 no verdict."""
TIMEOUT = 900


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compare", help="find out whether two targets agree", description=DESCRIPTION)
    parser.set_defaults(run=run)
    parser.add_argument("a", metavar="A", help="the original, for example hf:gpt2")
    parser.add_argument("b", metavar="B", help="the port, for example model.py:GPT")

    what = parser.add_argument_group("what the targets are")
    add_assignments(what, "--map", "NAME_IN_A=NAME_IN_B", "pair two weights or modules; + joins parts, * is a layer")
    for suffix, whom in (("", "both"), ("-a", "A"), ("-b", "B")):
        add_assignments(what, f"--arg{suffix}", "NAME=VALUE", f"a constructor argument of {whom}")
        add_assignments(what, f"--declare{suffix}", "KEY=VALUE", f"state a profile entry of {whom}")
    add_hub_options(what, pretrained="draw no weights: each side keeps its own, and a class gets the other's")

    how = parser.add_argument_group("how to compare")
    how.add_argument("--only", action="append", default=[], metavar="ASPECT", help="forward, backward or cached")
    add_case_options(how)
    add_dtype(how, default="the widest that both take")
    how.add_argument(
        "--timeout", type=positive(float), default=TIMEOUT, metavar="SECONDS", help="in all (default: %(default)s)"
    )

    reports = parser.add_argument_group("reports")
    reports.add_argument("-v", "--verbose", action="store_true", help="list the paired weights")
    add_output(reports, "--json", "write JSON")


def run(arguments: argparse.Namespace) -> int:
    from ..runner.start import start_checker

    with start_checker() as worker:  # it imports torch while this process imports the rest and reads the config
        from .comparing import compare

        return compare(arguments, worker)
