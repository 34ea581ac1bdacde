"""`spec-transformer compare`: its options. What it does is imported on use, to keep --help quick."""

import argparse

from ..data.request import DTYPES, EFFORTS
from .options import Subparsers, assignment, output_file, positive

DESCRIPTION = """Give B the weights of A, run both on the same cases, forward, backward and through their caches, and
name the first part where they diverge. A and B are targets as for `check`. Exit status: 0 they agree, 1 they diverge,
2 no verdict."""
SECONDS = 900


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("compare", help="find out whether two targets agree", description=DESCRIPTION)
    parser.set_defaults(run=run)
    parser.add_argument("a", metavar="A", help="the original, for example hf:gpt2")
    parser.add_argument("b", metavar="B", help="the port, for example model.py:GPT")

    group = parser.add_argument_group("what the targets are")

    def pairs(flag: str, metavar: str, text: str) -> None:
        group.add_argument(flag, action="append", default=[], type=assignment, metavar=metavar, help=text)

    pairs("--map", "NAME_IN_A=NAME_IN_B", "pair two weights or modules; + joins a fused one's parts, * is a layer")
    for suffix, whom in (("", "both"), ("-a", "A"), ("-b", "B")):
        pairs(f"--arg{suffix}", "NAME=VALUE", f"a constructor argument of {whom}")
        pairs(f"--declare{suffix}", "KEY=VALUE", f"state a profile entry of {whom}")
    group.add_argument("--pretrained", action="store_true", help="use A's real weights, and draw none")
    group.add_argument("--trust-remote-code", action="store_true", help="let an hf: model run its repository's code")

    add = parser.add_argument_group("how to compare").add_argument
    add("--only", action="append", default=[], metavar="ASPECT", help="forward, backward or cached")
    add("--effort", choices=EFFORTS, help="how many cases to try (default: standard)")
    add("--dtype", choices=DTYPES, metavar="DTYPE", help=f"{', '.join(DTYPES)} (default: the widest that both take)")
    add("--device", help="such as cuda or mps (default: cpu)")
    add("--seed", type=int, metavar="N", help="draw other cases and weights (default: 0)")
    add("--case", help="run this one case, as a divergence's replay command gives it")
    add("--timeout", type=positive(float), default=SECONDS, metavar="SECONDS", help=f"(default: {SECONDS})")

    add = parser.add_argument_group("reports").add_argument
    add("-v", "--verbose", action="store_true", help="list the paired weights")
    add("--json", type=output_file, metavar="FILE", help="write JSON")


def run(arguments: argparse.Namespace) -> int:
    from ..runner.start import start_checker

    with start_checker() as worker:
        from .comparing import compare

        return compare(arguments, worker)
