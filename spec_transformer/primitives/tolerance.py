"""Measured tolerances: a small multiple of what rounding alone can do."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from ..subject import Inputs, Refused, Subject
from ..subject.parts import hookable
from ..subject.subject import Call

MULTIPLE = 8


def gap(a: Tensor, b: Tensor) -> Tensor:
    """|a - b| in float64. Equal infinities agree; any other number that is not finite is infinitely far off."""
    a, b = a.detach().double(), b.detach().double()
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(a == b, 0.0)


def largest(x: Tensor) -> float:
    """The largest finite magnitude."""
    return x.detach().abs().nan_to_num(0.0, 0.0).max().item() if x.numel() else 0.0


def floor(x: Tensor, dtype: torch.dtype) -> float:
    """One rounding step at the magnitude of `x`."""
    return torch.finfo(dtype).eps * max(largest(x), torch.finfo(dtype).tiny)


def nudge(x: Tensor, eps: float, generator: torch.Generator) -> Tensor:
    """Every number moved by about one unit in the last place."""
    if not x.is_floating_point():
        return x
    signs = torch.randint(0, 2, x.shape, generator=generator).to(x) * 2 - 1
    return torch.where(x.abs() < torch.finfo(x.dtype).max / 2, x + x * signs * eps, x)


def response(subject: Subject, inputs: Inputs, run: Callable[[Subject, Inputs], Tensor] = Subject.__call__) -> Tensor:
    """How far each output moves when the inputs, and the result of every innermost module, are off by one ulp."""
    eps, generator = torch.finfo(subject.dtype).eps, torch.Generator().manual_seed(0)

    def shake(module: Any, args: Any, out: Any) -> Any:
        return nudge(out, eps, generator) if isinstance(out, Tensor) else None

    @contextmanager
    def shaken(call: Call) -> Iterator[None]:
        with ExitStack() as stack:
            for module in hookable(call.subject).values():
                if not module._modules and module is not call.subject.obj:
                    stack.enter_context(module.register_forward_hook(shake))
            yield

    calm = run(subject, inputs)
    if largest(gap(run(subject, inputs), calm)) > MULTIPLE * floor(calm, subject.dtype):
        return torch.zeros_like(calm)  # an erratic target must not widen its own tolerance
    try:
        noisy = [run(subject.under(shaken), inputs.map(lambda t: nudge(t, eps, generator))) for _ in range(2)]
    except Refused:
        return torch.zeros_like(calm)
    return torch.stack([gap(out, calm) for out in noisy]).nan_to_num(0.0, 0.0).amax(0)


def limit(error: float, rounding: float, measure: Callable[[], float]) -> float:
    """The largest error that rounding explains. The costly measurement is made only if the floor does not do."""
    return MULTIPLE * (rounding if error <= MULTIPLE * rounding or error == torch.inf else max(rounding, measure()))
