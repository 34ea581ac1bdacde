"""`spec-transformer bench`: its options. What it does is imported on use, to keep --help quick."""

import argparse
from pathlib import Path

from ..data.bench import LONGEST, MODES
from ..data.request import DTYPES
from .options import Subparsers, assignment, output_file, positive

DESCRIPTION = """Measure time, peak memory and FLOPs against length, after a quick conformance run. A TARGET is anything
that `check` takes. With none, the standard comparison of attention, recurrence and convolution is measured."""


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("bench", help="measure how cost grows with length", description=DESCRIPTION)
    parser.set_defaults(run=run)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="for example model.py:attention")

    add = parser.add_argument_group("instead of a plain measurement").add_mutually_exclusive_group().add_argument
    add("--against", metavar="TARGET", help="exit 1 if slower, larger or in a worse growth class than this target")
    add("--against-rev", metavar="GIT-REV", help="the same, against each target's own code at this revision")
    add("--asv", type=Path, nargs="?", const=Path("asv.conf.json"), metavar="CONF", help="run and publish an asv suite")
    add("--from-json", type=Path, metavar="FILE", help="show or convert an earlier report, and measure nothing")

    add = parser.add_argument_group("what the target is").add_argument
    add("--causal", action="store_true", help="short for --declare causal=yes")
    add("--declare", action="append", default=[], type=assignment, metavar="KEY=VALUE", help="state a profile entry")
    add("--arg", action="append", default=[], type=assignment, metavar="NAME=VALUE", help="a constructor argument")
    add("--pretrained", action="store_true", help="measure an hf: model with its real size and weights")
    add("--trust-remote-code", action="store_true", help="let an hf: model run the code in its repository")

    add = parser.add_argument_group("how to measure").add_argument
    add("--lengths", type=_lengths, default=(), metavar="N,N,...", help="(default: doubling, within the budget)")
    add("--modes", type=_modes, default=tuple(MODES), metavar="MODE,...", help=f"any of {', '.join(MODES)}")
    add("--budget", type=positive(float), metavar="SECONDS", help="for each curve (default: 2 on CPU, 120 on CUDA)")
    add("--dtype", choices=DTYPES, metavar="DTYPE", help=f"{', '.join(DTYPES)} (default: float32; bfloat16 on CUDA)")
    add("--device", help="cpu, cuda or cuda:N (default: CUDA when present)")
    add("--timeout", type=positive(float), default=300, metavar="SECONDS", help="for any one step (default: 300)")

    add = parser.add_argument_group("reports").add_argument
    add("-v", "--verbose", action="store_true", help="list every point, also of several targets")
    add("--json", type=output_file, metavar="FILE", help="write everything as JSON")
    add("--html", type=output_file, metavar="FILE", help="write one page with plots and tables")
    add("--markdown", type=output_file, metavar="FILE", help="write a summary")
    add("--svg", type=output_file, metavar="FILE", help="write the plot of time and memory")


def run(arguments: argparse.Namespace) -> int:
    from .benching import bench

    return bench(arguments)


def _lengths(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 0 < int(word) <= LONGEST for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} must be whole numbers from 1 to {LONGEST}, as in 128,256,512")
    return tuple(sorted(set(map(int, words))))


def _modes(text: str) -> tuple[str, ...]:
    words = {word.strip() for word in text.split(",")}
    if not words <= set(MODES):
        raise argparse.ArgumentTypeError(f"{text!r} must be some of {','.join(MODES)}")
    return tuple(mode for mode in MODES if mode in words)
