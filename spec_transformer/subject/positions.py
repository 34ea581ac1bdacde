"""The codec for position code: whatever it returns is applied to the input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .inputs import Inputs
from .layouts import Layout
from .nested import tensors_in


@dataclass(frozen=True)
class PositionReader:
    """Applies the result to the input, so that all position code looks like a map from x to positioned x."""

    returns: str  # the profile's entry of that name
    layout: Layout
    paired: bool = False  # it returns queries and keys; they come out as twice the heads
    sines_first: bool = False

    def __call__(self, raw: Any, inputs: Inputs) -> Tensor | None:
        tensors = [t for t in tensors_in(raw) if t.is_floating_point() or t.is_complex()]
        if not tensors:
            return None
        match self.returns:
            case "angles":
                return self._rotated(tensors, inputs)
            case "bias":
                return _bias(tensors[0], inputs)
            case "table":
                table = self._rows(tensors[0], inputs)
                return inputs.x + table if table is not None and table.shape == inputs.x.shape else table
        decoded = [self.layout.decode(tensor, inputs.x) for tensor in tensors[: 2 if self.paired else 1]]
        outs = [out for out in decoded if out is not None]
        return torch.cat(outs, dim=2) if len(outs) == len(decoded) else None

    def _rows(self, table: Tensor, inputs: Inputs) -> Tensor | None:
        """As (B, T, features), from a table per sample or from one for all, which may be longer than the input."""
        like = inputs.x[:, :, 0] if inputs.x.ndim == 4 else inputs.x
        per_sample = Layout(self.layout.axes.replace("H", "")).decode(table, like) if table.ndim > 2 else None
        if per_sample is not None:
            return per_sample
        if table.ndim < 2 or sum(size > 1 for size in table.shape) > 2:
            return None
        rows = table.reshape(-1, table.size(-1))[: inputs.length]
        return rows.to(like.device).expand(inputs.batch, -1, -1) if len(rows) == inputs.length else None

    def _rotated(self, tensors: list[Tensor], inputs: Inputs) -> Tensor | None:
        """The input, with its first and second half turned by the angles."""
        cos, sin = (self._rows(table, inputs) for table in _cos_and_sin(tensors))
        if cos is None or sin is None:
            return None
        cos, sin = _each_angle_once(sin, cos) if self.sines_first else _each_angle_once(cos, sin)
        half = min(cos.size(-1), inputs.x.size(-1) // 2)
        cos, sin = (table[:, :, None, :half].to(inputs.x) for table in (cos, sin))
        first, second, rest = inputs.x.split([half, half, inputs.x.size(-1) - 2 * half], dim=-1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos, rest], dim=-1)


def _bias(bias: Tensor, inputs: Inputs) -> Tensor | None:
    """As (B, queries, heads, keys)."""
    if bias.shape[-2:] != (inputs.length, inputs.length):
        return None
    return bias.reshape(1, -1, inputs.length, inputs.length).transpose(1, 2).expand(inputs.batch, -1, -1, -1)


def _cos_and_sin(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    """From complex numbers, two tables, one stacked table, or the angles themselves."""
    first = tensors[0]
    if first.is_complex():
        return first.real, first.imag
    if len(tensors) > 1 and tensors[1].shape == first.shape:
        return first, tensors[1]
    return first.unbind(-1) if first.size(-1) == 2 else (first.cos(), first.sin())


def _each_angle_once(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Tables often hold an angle twice, once for each feature of its pair: in halves, or side by side."""
    if cos.size(-1) % 2 == 0:
        if torch.equal(*cos.chunk(2, -1)):
            return cos.chunk(2, -1)[0], sin.chunk(2, -1)[1]
        if torch.equal(cos[..., 0::2], cos[..., 1::2]):
            return cos[..., 0::2], sin[..., 1::2]
    return cos, sin
