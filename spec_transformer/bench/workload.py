"""What the harness measures: some work whose size depends on a length."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..data.bench import LONGEST, Conformance, Mode


@dataclass(frozen=True)
class Step:
    """One call, ready to be repeated. Its inputs already exist, so that only the call is measured."""

    run: Callable[[], object]
    reads: Sequence[Tensor] = ()  # inputs and weights
    rewind: Callable[[], None] = lambda: None  # runs before every call, outside the measurement
    flops: int | None = None  # stated for kernels whose products the profiler cannot see


@dataclass(frozen=True)
class Workload:
    """For each mode, a function from a length to its step."""

    built: str  # how it was constructed, and the shape of its input
    steps: dict[Mode, Callable[[int], Step]]
    lengths: range = range(1, LONGEST + 1)
    conformance: Conformance = "unchecked"
    findings: list[str] = field(default_factory=list)


def inference(call: Callable[[], object], reads: Iterable[Tensor]) -> Step:
    """The step that runs `call` without recording gradients."""
    return Step(torch.no_grad()(call), list(reads))


def training(call: Callable[[], Tensor], reads: Iterable[Tensor]) -> Step:
    """The step that runs `call` and finds the gradient of every floating-point tensor that it reads."""
    tensors = list(reads)
    leaves = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
    direction: Tensor | None = None

    def run() -> object:
        nonlocal direction
        output = call()
        if direction is None:  # in the warm-up call, which is the first to show the output's shape
            direction = torch.randn_like(output)
        loss = (output * direction).sum()
        return torch.autograd.grad(loss, leaves, allow_unused=True)

    return Step(run, tensors)
