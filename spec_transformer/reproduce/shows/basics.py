"""What the functions of this package have in common."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Run = Callable[..., Tensor]


def differ(a: Tensor, b: Tensor) -> bool:
    """Whether they differ in the first half of the digits that the dtype has, or hold a NaN."""
    return not (a - b).abs().max() <= torch.finfo(b.dtype).eps ** 0.5 * b.abs().max()


def shuffle(arguments: dict[str, Tensor]) -> dict[str, Tensor]:
    """Other arguments that are just as valid, whether they hold floats or tokens."""
    return {name: x.flatten().roll(1).view(x.shape) for name, x in arguments.items()}


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
