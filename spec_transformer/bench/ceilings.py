"""The most that the device can do, measured with the same timer as everything else."""

from collections.abc import Callable

import torch

from ..data.bench import Ceilings
from .device import Setting, free_bytes
from .timer import time_step
from .workload import Step

SMALLEST_SIDE, LARGEST_SIDE = 128, 8192
LONG_ENOUGH = 0.01  # seconds for one product; a larger one would reach no higher rate
CPU_COPY, CUDA_COPY = 128 << 20, 1 << 30  # bytes, more than any cache holds
CPU_TRIES, CUDA_TRIES = 4, 20


def measure_ceilings(setting: Setting) -> Ceilings:
    return Ceilings(_flops_per_second(setting), _bytes_per_second(setting))


def _flops_per_second(setting: Setting) -> float:
    """The best rate among square products of doubling size."""
    rates = []
    side = SMALLEST_SIDE
    while side <= LARGEST_SIDE:
        seconds = _time_product(side, setting)
        rates.append(2 * side**3 / seconds)
        if seconds >= LONG_ENOUGH:
            break
        side *= 2
    return max(rates)


def _time_product(side: int, setting: Setting) -> float:
    left, right, out = (setting.randn(side, side) for _ in range(3))
    return _fastest(lambda: torch.mm(left, right, out=out), setting)


def _bytes_per_second(setting: Setting) -> float:
    """The rate of a large copy, which reads each byte once and writes it once."""
    size = min(CUDA_COPY if setting.cuda else CPU_COPY, free_bytes(setting) // 8)
    source = torch.ones(size // torch.float32.itemsize, dtype=torch.float32, device=setting.device)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / _fastest(lambda: copy.copy_(source), setting)


def _fastest(run: Callable[[], object], setting: Setting) -> float:
    tries = CUDA_TRIES if setting.cuda else CPU_TRIES
    return min(time_step(Step(run), setting.device, calls=1) for _ in range(tries))
