"""What a worker process does with one entry."""

import resource
import sys
import time
from importlib import import_module

import torch

from spec_transformer.data.request import Options
from spec_transformer.runner.target import check_target

from .entries import Entry
from .results import Problem, Run

NO_SDPA = "does not support an attention implementation through torch.nn.functional.scaled_dot_product_attention"
VARIANT = "Known variant. "


def run(entry: Entry) -> Run:
    _import_library(entry)
    torch.backends.mha.set_fastpath_enabled(entry.path != "slow")
    start = time.process_time()
    report = check_target(entry.target, Options())
    failures = [result for result in report.results if result.status in ("fail", "error")]
    return Run(
        entry.group,
        entry.name,
        entry.path,
        statuses={result.id: result.status for result in report.results},
        problems=[Problem(result.id, result.reason, result.cause, bool(result.follows)) for result in failures],
        variants=[note.removeprefix(VARIANT) for note in report.notes if note.startswith(VARIANT)],
        error=report.error.partition("\n")[0],
        offered=NO_SDPA not in report.error,
        seconds=round(time.process_time() - start, 2),
        peak_bytes=_peak_bytes(),
    )


def _import_library(entry: Entry) -> None:
    """So that the first entry of a library is not charged with its import."""
    source = entry.target.name.partition(":")[0]
    if source == "hf":
        import_module("transformers.modeling_utils")
    elif not source.endswith(".py"):
        import_module(source)


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak  # Linux counts kilobytes
