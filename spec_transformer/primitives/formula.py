"""Formula: a quantity has its documented value, as closely as plain code in the same dtype gets."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..subject.inputs import spread
from .agreement import compare, place, worst
from .tolerance import gap, largest
from .violation import Violation

Formula = Callable[[torch.dtype], Tensor]  # evaluates in the dtype given


def expect_formula(
    got: Tensor, formula: Formula, what: str, dtype: torch.dtype, at: Tensor | None = None, magnitude: float = 0.0
) -> None:
    """`magnitude` is that of the numbers which the formula rounds on its way, where they exceed its result."""
    exact = formula(torch.float64)

    def plain_error() -> float:
        errors = gap(formula(dtype), exact)
        plain = largest(errors if at is None else errors.where(spread(at, errors), 0.0))
        return max(plain, torch.finfo(dtype).eps * magnitude)

    compare(got, exact, what, dtype, plain_error, at)


def fails(test: Callable[[], object]) -> bool:
    """Whether an expectation is violated."""
    try:
        test()
    except Violation:
        return True
    return False


def holds(got: Tensor, formula: Formula, dtype: torch.dtype, at: Tensor | None = None, magnitude: float = 0.0) -> bool:
    return not fails(lambda: expect_formula(got, formula, "differs", dtype, at, magnitude))


def expect_finite(out: Tensor, when: str, at: Tensor | None = None) -> None:
    bad = ~out.isfinite() if at is None else ~out.isfinite() & spread(at, out)
    if bad.any():
        index = worst(bad.int())
        value = out[index].item()
        raise Violation(f"{when}, {place(index, out.shape)} is {value}.", spreads=True, numbers=(value, value, 0.0))
