"""Mask codecs. A canonical mask is a bool (B, queries, keys) that is True where attention is allowed."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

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
        keys = allowed.size(2)
        if "Q" not in self.shape:
            allowed = allowed[:, -1:].expand(-1, keys if "S" in self.shape else 1, -1)
        full = allowed[: None if "B" in self.shape else 1, None, :, int("k" in self.shape) :]
        full = full.expand(-1, heads if "H" in self.shape else 1, -1, -1)
        shaped = Layout(self.shape.replace("k", "K").replace("S", "Q")).encode(full, "BHQK")
        return MEANINGS[self.meaning](shaped, dtype).contiguous()


@dataclass(frozen=True)
class Port:
    """One way to hide keys: the parameters that are given one mask together, or else the token that means padding."""

    slots: tuple[Slot, ...]
    memory: bool = False  # it hides positions of the second sequence
    pad_id: int | None = None
    replaces_causal: bool = False  # the target drops its own look-ahead mask when it is given this one

    @property
    def name(self) -> str:
        return " and ".join(slot.name for slot in self.slots) or f"pad id {self.pad_id}"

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
        return self.right_only or any("k" in slot.shape for slot in self.slots)

    def clashes(self, other: "Port") -> bool:
        """Whether the two cannot be given in one call."""
        return self == other or bool({slot.name for slot in self.slots} & {slot.name for slot in other.slots})
