"""Peak memory, memory traffic and FLOPs of one call, which are counted and so free of noise."""

import os
from collections.abc import Iterator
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
    step.rewind()
    if device.type == "cuda":
        held, total = torch.cuda.memory_allocated(device), torch.cuda.memory_stats(device)[ALLOCATED]
        torch.cuda.reset_peak_memory_stats(device)
        record = _profiled(step)
        torch.cuda.synchronize(device)
        peak = torch.cuda.max_memory_allocated(device) - held
        allocated = torch.cuda.memory_stats(device)[ALLOCATED] - total
    else:
        record = _profiled(step)
        changes = list(_memory_changes(record))
        peak = max(accumulate(changes, initial=0))
        allocated = sum(change for change in changes if change > 0)
    read = sum(tensor.nbytes for tensor in step.reads)
    return Trace(peak, read + allocated, step.flops or count_flops(record.events()) or None)


def _profiled(step: Step) -> Any:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
    with profile(profile_memory=True, record_shapes=True) as profiler:
        step.run()
    return profiler.kineto_results


def _memory_changes(record: Any) -> Iterator[int]:
    """The call's own allocations and their releases. For an older block the profiler may report a stale size."""
    live: set[int] = set()
    for event in sorted(_allocations(record.experimental_event_tree()), key=lambda event: event.start_time_ns):
        block = event.extra_fields
        if block.alloc_size > 0 or block.ptr in live:
            live ^= {block.ptr}
            yield block.alloc_size


def _allocations(events: list[Any]) -> Iterator[Any]:
    for event in events:
        yield from [event] if event.name == "[memory]" else _allocations(event.children)
