"""Rotary tables, for targets that take them as arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..reference import sinusoids
from .inputs import Inputs

Tables = Callable[[Tensor], tuple[Tensor, ...]]  # positions -> one table per argument, each with time first


def _in_halves(angles: Tensor) -> Tensor:
    return torch.cat([angles, angles], dim=-1)


def _in_pairs(angles: Tensor) -> Tensor:
    return angles.repeat_interleave(2, dim=-1)


FORMS: dict[str, Callable[[Tensor], tuple[Tensor, ...]]] = {
    "cos and sin, repeated in halves": lambda a: (_in_halves(a).cos(), _in_halves(a).sin()),
    "cos and sin": lambda a: (a.cos(), a.sin()),
    "cos and sin, repeated in pairs": lambda a: (_in_pairs(a).cos(), _in_pairs(a).sin()),
    "complex": lambda a: (torch.polar(torch.ones_like(a), a),),
    "cos and sin stacked": lambda a: (torch.stack([a.cos(), a.sin()], dim=-1),),
    "angles, repeated in halves": lambda a: (_in_halves(a),),
    "angles, repeated in pairs": lambda a: (_in_pairs(a),),
    "angles": lambda a: (a,),
}
AXES: dict[str, Callable[[Tensor], Tensor]] = {
    "T": lambda table: table,
    "1T": lambda table: table[None],
    "1T1": lambda table: table[None, :, None],
    "11T": lambda table: table[None, None],
}


def plain(form: str, width: int) -> Tables:
    """The usual angles, in one of the FORMS."""

    def tables(positions: Tensor) -> tuple[Tensor, ...]:
        table = sinusoids(positions, width)
        return FORMS[form](torch.atan2(table[:, 0::2], table[:, 1::2]).float())

    return tables


@dataclass(frozen=True)
class Table:
    """Supplies one table, or with no index all of them as a tuple."""

    tables: Tables
    index: int | None
    axes: str = "T"
    whole: bool = False  # from position 0, for a target that slices the table itself
    ours: bool = True  # made here, not by the target's own helper

    def __call__(self, inputs: Inputs, dtype: torch.dtype) -> Tensor | tuple[Tensor, ...]:
        made = self.tables(torch.arange(0 if self.whole else inputs.offset, inputs.offset + inputs.length))
        placed = tuple(AXES[self.axes](t).to(inputs.x.device, t.dtype if t.is_complex() else dtype) for t in made)
        return placed if self.index is None else placed[self.index]


def tables_among(suppliers: Mapping[str, object]) -> dict[str, Table]:
    return {name: supplier for name, supplier in suppliers.items() if isinstance(supplier, Table)}
