"""Agreement: two ways to compute one thing give the same numbers."""

import math
from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from ..data.text import capitalised
from ..subject import Inputs, Subject
from ..subject.inputs import spread
from .tolerance import MULTIPLE, floor, gap, largest, limit, response
from .violation import Violation, require


def place(index: tuple[int, ...], shape: torch.Size) -> str:
    """A canonical tensor's element, in words."""
    sample = f" of sample {index[0]}" if shape[0] > 1 else ""
    return f"position {index[1]}{sample}" if shape[1] > 1 else f"the output{sample}"


def worst(errors: Tensor) -> tuple[int, ...]:
    """The index of the largest."""
    return tuple(map(int, numpy.unravel_index(int(errors.argmax()), errors.shape)))


def only(x: Tensor, at: Tensor | None) -> Tensor:
    """With zeros outside the places `at`, a mask over its leading axes."""
    return x if at is None else x.where(spread(at, x), 0.0)


def compare(
    got: Tensor, want: Tensor, what: str, dtype: torch.dtype, noise: Callable[[], float], at: Tensor | None = None
) -> None:
    """Raise unless `got` is `want` up to rounding.

    `what` is the start of the sentence that reports a difference, and may hold `{place}`. `noise` measures the error
    that rounding can cause, where that may be more than one step.
    """
    if got.shape != want.shape:
        raise Violation(
            f"{what.format(place='the output')}: the shapes are {tuple(got.shape)} and {tuple(want.shape)}."
        )
    errors = only(gap(got, want), at)
    error = errors.max().item()
    allowed = limit(error, floor(only(want, at), dtype), noise)
    if error <= allowed:
        return
    index = worst(errors)
    seen, due = got[index].item(), want[index].item()
    start = capitalised(what.format(place=place(index, errors.shape) if errors.ndim > 1 else ""))
    if error == torch.inf:
        message = f"{start}: it is {due if math.isfinite(seen) else seen}."
    else:
        message = f"{start} by {error:.2g}; rounding explains {allowed:.0e}."
    raise Violation(message, spreads=True, vague=error == torch.inf, numbers=(seen, due, allowed))


def expect_same(
    subject: Subject, inputs: Inputs, got: Tensor, want: Tensor, what: str, at: Tensor | None = None
) -> None:
    """Two outputs of the subject agree, as closely as its response to rounding on `inputs` allows."""

    def noise() -> float:
        moved = response(subject, inputs)
        return largest(only(moved, at) if moved.shape == got.shape else moved)

    compare(got, want, what, subject.precision, noise, at)


def expect_unlike(
    subject: Subject, inputs: Inputs, got: Tensor, other: Tensor, seen: str, cause: str = "", root: bool = False
) -> None:
    """Two outputs of the subject differ by more than rounding explains."""
    require(got.isfinite().all() and other.isfinite().all(), "its output is not finite")
    error, rounding = gap(got, other).max().item(), floor(other, subject.precision)
    allowed = MULTIPLE * rounding
    obvious = math.sqrt(rounding * largest(other))  # a difference in the first half of the digits
    if allowed < error < obvious:
        allowed = MULTIPLE * max(rounding, largest(response(subject, inputs)))
    if error <= allowed:
        require(error <= rounding or not subject.half, "16 bits are too few to tell its effect from rounding")
        numbers = got.flatten()[-1].item(), other.flatten()[-1].item(), allowed
        raise Violation(seen, cause, part="", root=root, numbers=numbers, must_differ=True)
