"""Peak memory, memory traffic and FLOPs of one call, which are counted and so free of noise."""

import os
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch.autograd.profiler import profile

from .flops import count_flops
from .workload import Step

ALLOCATED = "allocated_bytes.all.allocated"  # the CUDA allocator's running total


@dataclass(frozen=True)
class Trace:
    peak_bytes: int
    moved_bytes: int
    flops: int | None


def trace(step: Step, device: torch.device) -> Trace:
    """Run a warmed-up step under the profiler, which unlike a dispatch mode sees inside fused operators."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
    step.rewind()
    if device.type == "cuda":
        held, total = torch.cuda.memory_allocated(device), torch.cuda.memory_stats(device)[ALLOCATED]
        torch.cuda.reset_peak_memory_stats(device)
        events = _events(step)
        torch.cuda.synchronize(device)
        peak = torch.cuda.max_memory_allocated(device) - held
        allocated = torch.cuda.memory_stats(device)[ALLOCATED] - total
    else:
        events = _events(step)
        changes = [event.nbytes() for event in events if event.name() == "[memory]"]
        peak = max(accumulate(changes, initial=0))
        allocated = sum(change for change in changes if change > 0)
    read = sum(tensor.nbytes for tensor in step.reads)
    return Trace(peak, read + allocated, step.flops or count_flops(events) or None)


def _events(step: Step) -> list[Any]:
    with profile(profile_memory=True, record_shapes=True) as profiler:
        step.run()
    assert profiler.kineto_results is not None
    return sorted(profiler.kineto_results.events(), key=lambda event: (event.start_ns(), -event.duration_ns()))
