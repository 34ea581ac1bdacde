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


@dataclass(frozen=True)
class Counts:
    peak_bytes: int
    moved_bytes: int
    flops: int | None


def count(step: Step, device: torch.device) -> Counts:
    """Run a warmed-up step under the profiler, which unlike a dispatch mode sees inside fused operators."""
    step.rewind()
    peak, allocated, flops = _count_on_cuda(step, device) if device.type == "cuda" else _count_on_cpu(step)
    read = sum(tensor.nbytes for tensor in step.reads)
    return Counts(peak, read + allocated, flops or None)


def _count_on_cpu(step: Step) -> tuple[int, int, int]:
    """The peak bytes, the bytes allocated in all, and the FLOPs."""
    record = _profiled(step)
    changes = list(_memory_changes(record))
    allocated = sum(change for change in changes if change > 0)
    return max(accumulate(changes, initial=0)), allocated, step.flops or count_flops(record.events())


def _count_on_cuda(step: Step, device: torch.device) -> tuple[int, int, int]:
    """As on the CPU. The allocator keeps its own count, so a step that states its FLOPs needs no profiler."""
    torch.cuda.reset_peak_memory_stats(device)
    before = _requested_bytes(device)
    if flops := step.flops:
        step.run()
    else:
        flops = count_flops(_profiled(step).events())
    torch.cuda.synchronize(device)
    after = _requested_bytes(device)
    return after["peak"] - before["current"], after["allocated"] - before["allocated"], flops


def _requested_bytes(device: torch.device) -> dict[str, int]:
    """What tensors asked of the CUDA allocator. What it gave them is up to 1 MiB more each, by what it had cached."""
    return torch.cuda.memory_stats_as_nested_dict(device)["requested_bytes"]["all"]


def _profiled(step: Step) -> Any:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
    with profile(profile_memory=True, record_shapes=True) as profiler:
        step.run()
    return profiler.kineto_results


def _memory_changes(record: Any) -> Iterator[int]:
    """The call's own allocations and their releases. For an older block the profiler may report a stale size."""
    live: set[int] = set()
    for event in sorted(_memory_events(record.experimental_event_tree()), key=lambda event: event.start_time_ns):
        block = event.extra_fields
        if block.alloc_size > 0:
            live.add(block.ptr)
            yield block.alloc_size
        elif block.ptr in live:
            live.remove(block.ptr)
            yield block.alloc_size


def _memory_events(events: list[Any]) -> Iterator[Any]:
    for event in events:
        if event.name == "[memory]":
            yield event
        else:
            yield from _memory_events(event.children)
