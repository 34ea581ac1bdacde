"""Agreement: two ways to compute one thing give the same numbers."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..subject import Inputs, Subject
from ..subject.inputs import spread
from .tolerance import MULTIPLE, floor, gap, largest, limit, response
from .violation import Violation


def place(index: tuple[int, ...], shape: torch.Size) -> str:
    """A canonical tensor's element, in words."""
    sample = f" of sample {index[0]}" if shape[0] > 1 else ""
    return f"position {index[1]}{sample}" if shape[1] > 1 else f"the output{sample}"


def worst(errors: Tensor) -> tuple[int, ...]:
    index, flat = [], int(errors.argmax())
    for size in reversed(errors.shape):
        flat, rest = divmod(flat, size)
        index.append(rest)
    return tuple(reversed(index))


def compare(
    got: Tensor, want: Tensor, what: str, dtype: torch.dtype, noise: Callable[[], float], at: Tensor | None = None
) -> None:
    """Raise unless `got` is `want` up to rounding. `what` is a sentence's start, and may hold `{place}`."""
    if got.shape != want.shape:
        shapes = f"the shapes are {tuple(got.shape)} and {tuple(want.shape)}"
        raise Violation(f"{what.format(place='the output')}: {shapes}.")
    errors = gap(got, want)
    if at is not None:
        errors, want = errors.where(spread(at, errors), 0.0), want.where(spread(at, want), 0.0)
    error = errors.max().item()
    allowed = limit(error, floor(want, dtype), noise)
    if error > allowed:
        index = worst(errors)
        seen, due = got[index].item(), want[index].item()
        amount = f" by {error:.2g}; rounding explains {allowed:.0e}"
        if error == torch.inf:
            amount = f": it is {due if got[index].isfinite() else seen}"
        start = what.format(place=place(index, errors.shape) if errors.ndim > 1 else "")
        raise Violation(
            f"{start[0].upper()}{start[1:]}{amount}.",
            spreads=True,
            vague=error == torch.inf,
            numbers=(seen, due, allowed),
        )


def expect_same(
    subject: Subject, inputs: Inputs, got: Tensor, want: Tensor, what: str, at: Tensor | None = None
) -> None:
    """Two outputs of the subject agree, as closely as its response to rounding on `inputs` allows."""

    def noise() -> float:
        moved = response(subject, inputs)
        return largest(moved if at is None or moved.shape != got.shape else moved.where(spread(at, moved), 0.0))

    compare(got, want, what, subject.dtype, noise, at)


def expect_unlike(
    subject: Subject, inputs: Inputs, got: Tensor, other: Tensor, seen: str, cause: str = "", root: bool = False
) -> None:
    """Two outputs of the subject differ by more than rounding explains."""
    error = gap(got, other).max().item()
    rounding = floor(other, subject.dtype)
    allowed = MULTIPLE * rounding
    if allowed < error < rounding**0.5 * largest(other) ** 0.5:
        allowed = MULTIPLE * max(rounding, largest(response(subject, inputs)))
    if error <= allowed:
        numbers = got.flatten()[-1].item(), other.flatten()[-1].item(), allowed
        raise Violation(seen, cause, part="", root=root, numbers=numbers, must_differ=True)
