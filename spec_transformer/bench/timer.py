"""The time of one call, on the CPU and on CUDA."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median

import torch

from .workload import Step

SCHEDULER = Path("/proc/thread-self/schedstat")
FLUSH_BYTES = 256 << 20  # several times any card's L2 cache


def time_step(step: Step, device: torch.device, calls: int) -> float:
    """The median seconds of `calls` calls."""
    with _no_collections():
        if device.type == "cuda":
            return median(_cuda_times(step, device, calls))
        return median(_cpu_time(step) for _ in range(calls))


def _cpu_time(step: Step) -> float:
    """Wall time, less the time for which other processes kept this thread from a core."""
    step.rewind()
    queued = _queued()
    start, worked = time.perf_counter(), time.thread_time()
    step.run()
    worked, wall = time.thread_time() - worked, time.perf_counter() - start
    # A wait that falls between reading the two clocks is not part of `wall`: `worked` is the floor.
    return max(wall - (_queued() - queued), min(worked, wall))


def _queued() -> float:
    """Seconds that this thread has spent ready to run and waiting, where the system says."""
    try:
        return int(SCHEDULER.read_bytes().split()[1]) * 1e-9
    except OSError:
        return 0.0


def _cuda_times(step: Step, device: torch.device, calls: int) -> list[float]:
    """Kernels are queued, not run, by a call, so events on the stream time them. Each starts on a cold cache."""
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(calls)]
    flush = _flush_buffer(device)
    torch.cuda.synchronize(device)
    for start, end in events:
        step.rewind()
        flush.zero_()
        start.record()
        step.run()
        end.record()
    torch.cuda.synchronize(device)
    return [start.elapsed_time(end) * 1e-3 for start, end in events]


@cache
def _flush_buffer(device: torch.device) -> torch.Tensor:
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=device)


@contextmanager
def _no_collections() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
