"""The most that the device can do, measured with the same timer as everything else."""

from collections.abc import Callable

import torch

from ..data.bench import Ceilings
from .device import Setting, free_bytes
from .timer import time_step
from .workload import Step

LONG_ENOUGH = 0.01  # seconds for one product; a larger one would be no faster
LARGEST_SIDE = 8192


def measure_ceilings(setting: Setting) -> Ceilings:
    return Ceilings(_flops_per_second(setting), _bytes_per_second(setting))


def _flops_per_second(setting: Setting) -> float:
    """The best rate among square products of doubling size."""
    side, seconds, best = 128, 0.0, 0.0
    while seconds < LONG_ENOUGH and side <= LARGEST_SIDE:
        seconds = _time_product(side, setting)
        best = max(best, 2 * side**3 / seconds)
        side *= 2
    return best


def _time_product(side: int, setting: Setting) -> float:
    a, b, out = (setting.randn(side, side) for _ in range(3))
    return _fastest(lambda: torch.mm(a, b, out=out), setting)


def _bytes_per_second(setting: Setting) -> float:
    """A copy that no cache holds. Each byte is read once and written once."""
    size = min(1 << 30 if setting.cuda else 128 << 20, free_bytes(setting) // 8)
    source = torch.ones(size // 4, device=setting.device)
    copy = torch.empty_like(source)
    return 2 * source.nbytes / _fastest(lambda: copy.copy_(source), setting)


def _fastest(run: Callable[[], object], setting: Setting) -> float:
    return min(time_step(Step(run), setting.device, calls=1) for _ in range(20 if setting.cuda else 4))
