"""Mask codecs. A canonical mask is a bool (B, queries, keys) that is True where attention is allowed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.text import capitalised
from .layouts import Layout

# Beside B, H, Q and K: `k` is the keys without the first, which the target puts back, and `S` the keys as queries.
KEY_SHAPES = ("BK", "B11K", "B1K", "KB", "Bk", "1KB", "K")
PAIR_SHAPES = ("B1QK", "BQK", "(BH)QK", "BHQK", "QKB", "QK", "11QK", "1QK", "QK1")
ENCODER_SHAPES = ("B1SK", "BSK", "SK")

MEANINGS: dict[str, Callable[[Tensor, torch.dtype], Tensor]] = {
    "true=keep": lambda keep, dtype: keep,
    "true=hide": lambda keep, dtype: ~keep,
    "additive": lambda keep, dtype: torch.zeros_like(keep, dtype=dtype).masked_fill(~keep, -torch.inf),
    "1=keep": lambda keep, dtype: keep.long(),
    "1=hide": lambda keep, dtype: (~keep).to(dtype),
    "lengths": lambda keep, dtype: keep.sum(-1),
}
OPPOSITE = {"true=keep": "true=hide", "true=hide": "true=keep", "1=keep": "1=hide", "1=hide": "1=keep"}


@dataclass(frozen=True)
class Slot:
    """One parameter that takes a mask, and the form in which it does."""

    name: str
    shape: str
    meaning: str

    def encode(self, allowed: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
        """The canonical mask in this form. A form without queries gets the last query's row."""
        if "Q" not in self.shape:
            rows = allowed.size(2) if "S" in self.shape else 1
            allowed = allowed[:, -1:].expand(-1, rows, -1)
        if "B" not in self.shape:
            allowed = allowed[:1]
        if "k" in self.shape:
            allowed = allowed[..., 1:]
        per_head = allowed[:, None].expand(-1, heads if "H" in self.shape else 1, -1, -1)
        shaped = Layout(self.shape.replace("k", "K").replace("S", "Q")).encode(per_head, "BHQK")
        return MEANINGS[self.meaning](shaped, dtype).contiguous()


@dataclass(frozen=True)
class Port:
    """One way to hide keys: the parameters that are given one mask together, or else the token that means padding."""

    slots: tuple[Slot, ...]
    memory: bool = False  # it hides positions of the second sequence
    pad_id: int | None = None
    replaces_causal: bool = False  # the target drops its own look-ahead mask when it is given this one

    def __str__(self) -> str:
        return f"`{self.name}`" if self.slots else f"the mask for pad id {self.pad_id}"

    @property
    def title(self) -> str:
        """For the start of a sentence."""
        return capitalised(str(self))

    @property
    def name(self) -> str:
        return " and ".join(slot.name for slot in self.slots)

    @property
    def meaning(self) -> str | None:
        return self.slots[0].meaning if self.slots else None

    @property
    def per_sample(self) -> bool:
        return all("B" in slot.shape for slot in self.slots)

    @property
    def per_query(self) -> bool:
        return bool(self.slots) and all("Q" in slot.shape for slot in self.slots)

    @property
    def right_only(self) -> bool:
        """Whether it can only cut a sequence short."""
        return any(slot.meaning == "lengths" for slot in self.slots)

    @property
    def keeps_first(self) -> bool:
        """Whether it cannot hide the first key."""
        return self.right_only or any("k" in slot.shape for slot in self.slots)

    def with_slots(self, **changes: str) -> "Port":
        """The same parameters, with another shape or meaning."""
        return replace(self, slots=tuple(replace(slot, **changes) for slot in self.slots))

    def clashes(self, other: "Port") -> bool:
        """Whether the two cannot be given in one call."""
        return self == other or bool({slot.name for slot in self.slots} & {slot.name for slot in other.slots})
