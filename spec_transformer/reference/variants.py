"""Two later formulas that the checks also need an oracle for."""

import torch
from torch import Tensor

from .layers import sinusoids


def rms_norm(x: Tensor, eps: float = 1e-5) -> Tensor:
    """Give each position's features a root mean square of 1 (Zhang and Sennrich, 2019)."""
    return x / torch.sqrt(x.square().mean(-1, keepdim=True) + eps)


def rotate(x: Tensor, positions: Tensor, base: float = 10000.0, interleaved: bool = False) -> Tensor:
    """Rotary positions (Su et al., 2021): turn each pair of features by its position's angle.

    A pair is two neighbours if `interleaved`, and otherwise one feature from each half.
    """
    table = sinusoids(positions, x.size(-1), base).to(x.dtype)
    sin, cos = table[..., 0::2], table[..., 1::2]
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, dim=-1)
    turned = a * cos - b * sin, a * sin + b * cos
    return torch.stack(turned, dim=-1).flatten(-2) if interleaved else torch.cat(turned, dim=-1)
