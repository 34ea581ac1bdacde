"""Measured tolerances: a small multiple of what rounding alone can do."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..subject import Call, Inputs, Refused, Subject
from ..subject.copies import set_to
from ..subject.modules import weights
from ..subject.parts import hookable, hooked

MULTIPLE = 8


def widened(x: Tensor) -> Tensor:
    """The tensor in float64 on the CPU. Errors are measured there, since a device such as MPS has no float64."""
    return x.detach().cpu().double()


def gap(a: Tensor, b: Tensor) -> Tensor:
    """|a - b|, widened. Equal infinities agree; any other number that is not finite is infinitely far off."""
    a, b = widened(a), widened(b)
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(a == b, 0.0)


def finite_gap(a: Tensor, b: Tensor) -> Tensor:
    """|a - b|, and 0 where either is not finite."""
    return gap(a, b).nan_to_num(0.0, 0.0)


def largest(x: Tensor) -> float:
    """The largest finite magnitude."""
    return x.detach().abs().nan_to_num(0.0, 0.0).max().item() if x.numel() else 0.0


def floor(x: Tensor, dtype: torch.dtype) -> float:
    """One rounding step at the magnitude of `x`."""
    return torch.finfo(dtype).eps * max(largest(x), torch.finfo(dtype).tiny)


def beyond_rounding(change: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """Where a change of `x` is more than a few rounding steps."""
    return change > MULTIPLE * floor(x, dtype)


def nudge(x: Tensor, eps: float, generator: torch.Generator) -> Tensor:
    """Every number moved up or down by this share of itself."""
    if not x.is_floating_point():
        return x
    if x.is_nested:  # as torch's own encoder makes of a padded batch
        return torch.nested.as_nested_tensor([nudge(sample, eps, generator) for sample in x.unbind()])
    signs = torch.randint(0, 2, x.shape, generator=generator).to(x) * 2 - 1
    return torch.where(x.abs() < torch.finfo(x.dtype).max / 2, x + x * signs * eps, x)


def response(subject: Subject, inputs: Inputs, run: Callable[[Subject, Inputs], Tensor] = Subject.__call__) -> Tensor:
    """How far each output moves when the inputs, and the result of every innermost module, are off by rounding."""
    eps, generator = torch.finfo(subject.precision).eps, torch.Generator().manual_seed(0)

    def shake(path: str, module: Any, args: Any, kwargs: Any, out: Any) -> Tensor | None:
        return nudge(out, eps * _ulps(module, args, subject), generator) if isinstance(out, Tensor) else None

    @contextmanager
    def shaking(call: Call) -> Iterator[None]:
        """A target with no submodule has its weights nudged in their place."""
        innermost = {path: module for path, module in hookable(call.subject).items() if path and not module._modules}
        bare = [] if innermost else [w for w in weights(call.subject.obj).values() if w.ndim > 1]
        with hooked(innermost, leave=shake), set_to({w: nudge(w.detach(), eps, generator) for w in bare}):
            yield

    calm = run(subject, inputs)
    if beyond_rounding(finite_gap(run(subject, inputs), calm), calm, subject.precision).any():
        return torch.zeros_like(calm)  # an erratic target must not widen its own tolerance
    try:
        noisy = [run(subject.under(shaking), inputs.map(lambda t: nudge(t, eps, generator))) for _ in range(2)]
    except Refused:
        return torch.zeros_like(calm)
    return torch.stack([finite_gap(out, calm) for out in noisy]).amax(0)


def _ulps(module: nn.Module, args: Any, subject: Subject) -> float:
    """How far a module's result is off. A sum of n products gathers the rounding of its terms, unless it is wider.

    On a CPU, in float32, that measures between sqrt(n) / 13 and sqrt(n) / 6 units in the last place.
    """
    projects = any(weight.ndim == 2 for weight in module.parameters(recurse=False))
    given = args[0] if args and isinstance(args[0], Tensor) else None
    if subject.half or not projects or given is None or not given.is_floating_point():
        return 1.0
    return max(1.0, math.sqrt(given.size(-1)) / 12)


def limit(error: float, rounding: float, measure: Callable[[], float]) -> float:
    """The largest error that rounding explains. The costly measurement is made only if the floor does not do."""
    if MULTIPLE * rounding < error < torch.inf:
        rounding = max(rounding, measure())
    return MULTIPLE * rounding
