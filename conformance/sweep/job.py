"""What a worker process does with one entry."""

import resource
import sys
import time
from importlib import import_module

import torch

from spec_transformer.data.request import Options
from spec_transformer.report.matrix import Problem, Run
from spec_transformer.runner.target import check_target

from .entries import Entry

NO_SDPA = "does not support an attention implementation through torch.nn.functional.scaled_dot_product_attention"


def run(entry: Entry) -> Run:
    source = entry.target.name.partition(":")[0]
    if not source.endswith(".py"):
        import_module("transformers.modeling_utils" if source == "hf" else source)  # before the clock starts
    torch.backends.mha.set_fastpath_enabled(entry.path != "slow")
    start = time.process_time()
    (report,) = check_target(entry.target, Options())
    problems = [result for result in report.results if result.status in ("fail", "error") and not result.follows]
    return Run(
        entry.group,
        entry.name,
        entry.path,
        {result.id: result.status for result in report.results},
        [Problem(result.id, f"{result.reason} {result.cause}".strip()) for result in problems],
        [note for note in report.notes if note.startswith("Known variant")],
        report.error.partition("\n")[0],
        offered=NO_SDPA not in report.error,
        seconds=round(time.process_time() - start, 2),
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    )
