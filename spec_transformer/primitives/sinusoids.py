"""The accepted ways to write a table of sinusoids."""

import itertools
from typing import Any

import torch
from torch import Tensor

from .tolerance import gap

USUAL_BASES = (1e4, 5e4, 1e5, 5e5, 1e6)
MOST_OFFSET = 1024


def nearest_table(table: Tensor, base: float, detune: float = 0.0) -> Tensor:
    """In float64, the spelling and the offset that come closest. `detune` shifts the cosines' exponents."""
    length, width = table.shape
    steps = torch.arange(length, dtype=torch.float64)
    starts_at_zero = gap(table[0], table[0].round()).max() < 1e-2
    offsets = torch.arange(1 if starts_at_zero else MOST_OFFSET).to(steps)
    candidates = []
    for spelling in itertools.product((True, False), (True, False), (False, True)):
        offset = gap(_table(offsets, width, base, detune, *spelling), table[0]).sum(-1).argmin()
        candidates.append(_table(steps + offset, width, base, detune, *spelling))
    return min(candidates, key=lambda candidate: gap(candidate, table).mean().item())


def _table(
    at: Tensor, width: int, base: float, detune: float, interleaved: bool, sine_first: bool, reaches_base: bool
) -> Tensor:
    """With `reaches_base` the exponents run over d/2 - 1, not d/2. An odd width ends in a sine, or in a zero."""
    index = torch.arange((width + 1) // 2 if interleaved else width // 2).to(at)
    span = max(1, width // 2 - 1) if reaches_base else width / 2
    sines = (at[:, None] * base ** (-index / span)).sin()
    cosines = (at[:, None] * base ** (-(index + detune) / span)).cos()
    pair = [sines, cosines] if sine_first else [cosines, sines]
    rows = torch.stack(pair, -1).flatten(1) if interleaved else torch.cat([*pair, torch.zeros_like(sines)], -1)
    return rows[:, :width]


def angle_rounding(out: Tensor, length: int) -> dict[str, Any]:
    """The `dtype` and `magnitude` for a formula of angles: these are made in float32, whatever they are cast to."""
    if out.dtype.itemsize < 4:
        return {"dtype": out.dtype}
    return {"dtype": torch.float32, "magnitude": length + 4}
