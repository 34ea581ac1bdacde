"""`spec-transformer bench`: its options. What it does is imported on use, to keep --help quick."""

import argparse
import re
from pathlib import Path

from ..data.bench import LONGEST, MODES, BenchPlan
from .options import Subparsers, add_dtype, add_hub_options, add_output, add_statements, positive

DESCRIPTION = """Measure time, peak memory and FLOPs against length, after a quick conformance run. A TARGET is anything
that `check` takes, and several are shown side by side. With none, the standard comparison of attention, recurrence and
convolution is measured."""


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("bench", help="measure how cost grows with length", description=DESCRIPTION)
    parser.set_defaults(run=run)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="for example model.py:attention")

    instead = parser.add_argument_group("instead of a plain measurement").add_mutually_exclusive_group()
    instead.add_argument("--against", metavar="TARGET", help="exit 1 if slower, larger or faster growing than this")
    instead.add_argument("--against-rev", metavar="GIT-REV", help="the same, against each target at this revision")
    instead.add_argument(
        "--asv", type=Path, nargs="?", const=Path("asv.conf.json"), metavar="CONF", help="run and publish an asv suite"
    )
    instead.add_argument("--from-json", type=Path, metavar="FILE", help="show or convert an earlier report")

    what = parser.add_argument_group("what the target is")
    add_statements(what)
    add_hub_options(what, pretrained="measure an hf: model with its real size and weights")

    how = parser.add_argument_group("how to measure")
    how.add_argument("--lengths", type=_lengths, metavar="N,N,...", help="such as 512,1k,2k (default: doubling)")
    how.add_argument("--modes", type=_modes, metavar="MODE,...", help=f"any of {', '.join(MODES)} (default: all)")
    how.add_argument(
        "--budget", type=positive(float), metavar="SECONDS", help="for each curve (default: 2; 120 on CUDA)"
    )
    add_dtype(how, default="float32; bfloat16 on CUDA")
    how.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA when present)")
    how.add_argument(
        "--timeout", type=positive(float), metavar="SECONDS", help=f"for any one step (default: {BenchPlan.timeout:g})"
    )

    reports = parser.add_argument_group("reports")
    reports.add_argument("-v", "--verbose", action="store_true", help="list every point, also of several targets")
    add_output(reports, "--json", "write everything as JSON")
    add_output(reports, "--html", "write one page with plots and tables")
    add_output(reports, "--markdown", "write a summary")
    add_output(reports, "--svg", "write the plot of time and memory")


def run(arguments: argparse.Namespace) -> int:
    from .benching import bench

    return bench(arguments)


def _lengths(text: str) -> tuple[int, ...]:
    lengths = {_length(word.strip()) for word in text.split(",")}
    if not all(0 < length <= LONGEST for length in lengths):
        raise argparse.ArgumentTypeError(f"{text!r} must be whole numbers from 1 to {LONGEST}, as in 256,512,1k")
    return tuple(sorted(lengths))


def _length(word: str) -> int:
    """As on the plots' axes, 2k is 2048. What is no length gives 0."""
    match = re.fullmatch(r"(\d+)(k?)", word.lower())
    if not match:
        return 0
    return int(match[1]) * (1024 if match[2] else 1)


def _modes(text: str) -> tuple[str, ...]:
    words = {word.strip() for word in text.split(",")}
    if not words <= set(MODES):
        raise argparse.ArgumentTypeError(f"{text!r} must be some of {','.join(MODES)}")
    return tuple(mode for mode in MODES if mode in words)
