"""Formula: a quantity has its documented value, as closely as plain code in the same dtype gets."""

from collections.abc import Callable

import torch
from torch import Tensor

from .agreement import compare, only, place, worst
from .tolerance import gap, largest
from .violation import Violation, fails

Formula = Callable[[torch.dtype], Tensor]  # evaluates in the dtype given


def expect_formula(
    got: Tensor, formula: Formula, what: str, dtype: torch.dtype, at: Tensor | None = None, magnitude: float = 0.0
) -> None:
    """`magnitude` is that of the numbers which the formula rounds on its way, where they exceed its result."""
    exact = formula(torch.float64)

    def plain_error() -> float:
        return max(largest(only(gap(formula(dtype), exact), at)), torch.finfo(dtype).eps * magnitude)

    compare(got, exact, what, dtype, plain_error, at)


def holds(got: Tensor, formula: Formula, dtype: torch.dtype, at: Tensor | None = None, magnitude: float = 0.0) -> bool:
    return not fails(expect_formula, got, formula, "differs", dtype, at, magnitude)


def expect_finite(out: Tensor, when: str, at: Tensor | None = None) -> None:
    bad = ~only(out, at).isfinite()
    if bad.any():
        index = worst(bad.int())
        value = out[index].item()
        raise Violation(f"{when}, {place(index, out.shape)} is {value}.", spreads=True, numbers=(value, value, 0.0))
