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

SCHEDULER = Path("/proc/thread-self/schedstat")  # nanoseconds on a core, nanoseconds waiting for one, time slices
FLUSH_BYTES = 256 << 20  # several times any card's L2 cache


def time_step(step: Step, device: torch.device, calls: int) -> float:
    """The median seconds of `calls` calls."""
    with _no_garbage_collection():
        if device.type == "cuda":
            return median(_cuda_times(step, device, calls))
        return median(_cpu_time(step) for _ in range(calls))


def _cpu_time(step: Step) -> float:
    """Wall time, less the time for which other processes kept this thread from a core."""
    step.rewind()
    queued_before = _seconds_queued()
    wall_before = time.perf_counter()
    worked_before = time.thread_time()
    step.run()
    worked = time.thread_time() - worked_before
    wall = time.perf_counter() - wall_before
    queued = _seconds_queued() - queued_before
    # A wait just outside the wall clock's readings is in `queued` and not in `wall`, so the time worked is the floor.
    return max(wall - queued, min(worked, wall))


def _seconds_queued() -> float:
    """How long this thread has been ready to run and waiting. Only Linux says."""
    try:
        return int(SCHEDULER.read_bytes().split()[1]) * 1e-9
    except OSError:
        return 0.0


def _cuda_times(step: Step, device: torch.device, calls: int) -> list[float]:
    """A call only queues its kernels, so events on the stream time them. Each call starts on a cold cache."""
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
    return torch.empty(FLUSH_BYTES // torch.int32.itemsize, dtype=torch.int32, device=device)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
