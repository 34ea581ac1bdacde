"""The one measuring path: a workload's time, memory and FLOPs at a length."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import TypeVar

import torch

from ..data.bench import Limit, Mode, Point
from .device import Setting, free_bytes
from .growth import FITTED
from .protocol import Ended, Outline
from .timer import time_step
from .trace import trace
from .workload import Step, Workload

T = TypeVar("T")
CPU_SAMPLE, CUDA_SAMPLE = 0.002, 0.02  # seconds of calls that one timing is the median of
MOST_CALLS = 100


@dataclass
class Warm:
    """A step that has run, and how many calls of it make one timing."""

    step: Step
    calls: int = 1


class Meter:
    """Measures one workload in this process. The last few steps stay warm, so that their timings can alternate."""

    def __init__(self, workload: Workload, setting: Setting) -> None:
        self.workload, self.setting = workload, setting
        self._warm: dict[tuple[Mode, int], Warm] = {}

    def outline(self) -> Outline:
        work, cuda, free = self.workload, self.setting.cuda, free_bytes(self.setting)
        return Outline(work.built, tuple(work.steps), work.lengths, cuda, free, work.conformance, work.findings)

    def point(self, mode: Mode, length: int) -> Point:
        counted = self._guarded(lambda: trace(self._warmed(mode, length).step, self.setting.device), length)
        return Point(length, self.seconds(mode, length), counted.peak_bytes, counted.flops, counted.moved_bytes)

    def seconds(self, mode: Mode, length: int) -> float:
        return self._guarded(lambda: self._time(self._warmed(mode, length)), length)

    def _time(self, warm: Warm) -> float:
        seconds = time_step(warm.step, self.setting.device, warm.calls)
        sample = CUDA_SAMPLE if self.setting.cuda else CPU_SAMPLE
        warm.calls = min(ceil(sample / max(seconds, 1e-9)), MOST_CALLS)
        return seconds

    def _warmed(self, mode: Mode, length: int) -> Warm:
        if (mode, length) not in self._warm:
            kept = [(key, warm) for key, warm in self._warm.items() if key[0] == mode]
            self._warm = dict(kept[1 - FITTED :])
            del kept
            warm = Warm(self.workload.steps[mode](length))
            self._time(warm)  # the first call compiles, fills tables and touches new memory
            self._warm[mode, length] = warm
        return self._warm[mode, length]

    def _guarded(self, measure: Callable[[], T], length: int) -> T:
        """Turn whatever the workload raises into the end of its curve."""
        limit: Limit
        try:
            return measure()
        except Ended:
            raise
        except Exception as error:
            if _is_out_of_memory(error):
                limit, reason = "out of memory", f"out of memory at length {length}"
            else:
                first_line = str(error).strip().partition("\n")[0]
                limit, reason = "error", f"length {length} raised {type(error).__name__}: {first_line}"
        # Only here, after the except block, has the traceback let go of the failed call's tensors.
        self._warm.clear()
        if limit == "out of memory":
            gc.collect()
            torch.cuda.empty_cache()
        raise Ended(limit, reason)


def _is_out_of_memory(error: Exception) -> bool:
    words = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)
