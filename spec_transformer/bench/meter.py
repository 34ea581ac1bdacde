"""The one measuring path: a workload's time, memory and FLOPs at a length."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import TypeVar

import torch

from ..data.bench import Mode, Point
from ..discover.load import diverting_writes_of_calls
from .counts import count
from .device import Setting, free_bytes
from .growth import FITTED
from .protocol import Ended, Outline
from .timer import time_step
from .workload import Step, Workload

T = TypeVar("T")
CPU_SAMPLE, CUDA_SAMPLE = 0.002, 0.02  # one timing is the median of as many calls as fill these seconds
MOST_CALLS = 100
OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED")  # in error messages


@dataclass
class WarmStep:
    """A step that has run, and how many calls of it make one timing."""

    step: Step
    calls: int = 1


class Meter:
    """Measures one workload in this process. The last few steps stay warm, so that their timings can alternate."""

    def __init__(self, workload: Workload, setting: Setting) -> None:
        self.workload = workload
        self.setting = setting
        self._warm: dict[tuple[Mode, int], WarmStep] = {}

    def outline(self) -> Outline:
        return Outline(
            built=self.workload.built,
            modes=tuple(self.workload.steps),
            lengths=self.workload.lengths,
            cuda=self.setting.cuda,
            free_bytes=free_bytes(self.setting),
            conformance=self.workload.conformance,
            findings=self.workload.findings,
        )

    def point(self, mode: Mode, length: int) -> Point:
        counts = self._guarded(lambda: count(self._warmed(mode, length).step, self.setting.device), length)
        return Point(length, self.seconds(mode, length), counts.peak_bytes, counts.flops, counts.moved_bytes)

    def seconds(self, mode: Mode, length: int) -> float:
        return self._guarded(lambda: self._time(self._warmed(mode, length)), length)

    def _time(self, warm: WarmStep) -> float:
        seconds = time_step(warm.step, self.setting.device, warm.calls)
        sample = CUDA_SAMPLE if self.setting.cuda else CPU_SAMPLE
        warm.calls = min(ceil(sample / max(seconds, 1e-9)), MOST_CALLS)
        return seconds

    def _warmed(self, mode: Mode, length: int) -> WarmStep:
        if (mode, length) not in self._warm:
            self._make_room(mode)
            warm = WarmStep(self.workload.steps[mode](length))
            self._time(warm)  # the first call compiles, fills tables and touches new memory
            self._warm[mode, length] = warm
        return self._warm[mode, length]

    def _make_room(self, mode: Mode) -> None:
        """Keep only the latest steps of this mode: those that will be fitted together with the next one."""
        of_mode = [key for key in self._warm if key[0] == mode]
        self._warm = {key: self._warm[key] for key in of_mode[-(FITTED - 1) :]}
        torch.cuda.empty_cache()  # or the new inputs are cut from a large cached block, and keep all of it in use

    def _guarded(self, measure: Callable[[], T], length: int) -> T:
        """Turn whatever the workload raises into the end of its curve."""
        try:
            with diverting_writes_of_calls():
                return measure()
        except Ended:
            raise
        except Exception as error:
            end = _ending(error, length)
        # Only here, after the except block, has the traceback let go of the failed call's tensors.
        self._warm.clear()
        if end.limit == "out of memory":
            gc.collect()
            torch.cuda.empty_cache()
        raise end


def _ending(error: Exception, length: int) -> Ended:
    message = str(error).strip()
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(words in message for words in OUT_OF_MEMORY):
        return Ended("out of memory", f"out of memory at length {length}")
    first_line = message.partition("\n")[0]
    return Ended("error", f"length {length} raised {type(error).__name__}: {first_line}")
