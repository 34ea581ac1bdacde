"""The codec for position code: whatever it returns is applied to the input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .convention import leaves
from .inputs import Inputs
from .layouts import Layout


@dataclass(frozen=True)
class Reader:
    """Applies the result to the input, so that all position code looks like a map from x to positioned x."""

    returns: str
    layout: Layout
    paired: bool = False  # it returns queries and keys; they come out as twice the heads
    sines_first: bool = False

    def __call__(self, raw: Any, inputs: Inputs) -> Tensor | None:
        tensors = [t for _, t in leaves(raw) if isinstance(t, Tensor) and (t.is_floating_point() or t.is_complex())]
        if not tensors:
            return None
        if self.returns == "angles":
            return self._turn(tensors, inputs)
        if self.returns == "bias":
            square = tensors[0].shape[-2:] == (inputs.length,) * 2
            return (
                tensors[0].reshape(1, -1, inputs.length, inputs.length).transpose(1, 2).expand(inputs.batch, -1, -1, -1)
                if square
                else None
            )
        if self.returns == "table":
            table = self._rows(tensors[0], inputs)
            return table if table is None or table.shape != inputs.x.shape else inputs.x + table
        outs = [self.layout.decode(tensor, inputs.x) for tensor in tensors[: 1 + self.paired]]
        return None if any(out is None for out in outs) else torch.cat(outs, dim=2)  # type: ignore[arg-type]

    def _rows(self, table: Tensor, inputs: Inputs) -> Tensor | None:
        """As (B, T, features)."""
        like = inputs.x[:, :, 0] if inputs.x.ndim == 4 else inputs.x
        if table.ndim > 2 and (full := Layout(self.layout.axes.replace("H", "")).decode(table, like)) is not None:
            return full
        rows = (
            table.reshape(-1, table.size(-1))
            if sum(size > 1 for size in table.shape) <= 2 and table.ndim > 1
            else table[:0]
        )
        return (
            rows[: inputs.length].to(like.device).expand(inputs.batch, -1, -1) if len(rows) >= inputs.length else None
        )

    def _turn(self, tensors: list[Tensor], inputs: Inputs) -> Tensor | None:
        first = tensors[0]
        if first.is_complex():
            pair = first.real, first.imag
        elif len(tensors) > 1 and tensors[1].shape == first.shape:
            pair = first, tensors[1]
        else:
            pair = first.unbind(-1) if first.size(-1) == 2 else (first.cos(), first.sin())  # type: ignore[assignment]
        cos, sin = (self._rows(table, inputs) for table in pair)
        if cos is None or sin is None:
            return None
        if self.sines_first:
            cos, sin = sin, cos
        if torch.equal(*cos.chunk(2, -1)) and cos.size(-1) % 2 == 0:
            cos, sin = cos.chunk(2, -1)[0], sin.chunk(2, -1)[1]
        elif cos.size(-1) % 2 == 0 and torch.equal(cos[..., 0::2], cos[..., 1::2]):
            cos, sin = cos[..., 0::2], sin[..., 1::2]
        half = min(cos.size(-1), inputs.x.size(-1) // 2)
        cos, sin = (table[:, :, None, :half].to(inputs.x) for table in (cos, sin))
        a, b, rest = inputs.x.split([half, half, inputs.x.size(-1) - 2 * half], dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], dim=-1)
