"""Axis orders. Canonical tensors are (B, T), (B, T, D) or (B, T, H, D)."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

CANONICAL = {2: "BT", 3: "BTD", 4: "BTHD"}


@dataclass(frozen=True)
class Layout:
    """Axes by letter. Brackets merge axes, `1` adds one, and an axis that is left out must have size 1."""

    axes: str

    @cached_property
    def groups(self) -> list[str]:
        """The letters of each axis: "(BH)1T" gives "BH", "" and "T"."""
        return [group.strip("()").replace("1", "") for group in re.findall(r"\(\w+\)|\w", self.axes)]

    def _order(self, canonical: str) -> list[int]:
        """The canonical axes in this layout's order, with those that it leaves out at the end."""
        named = [canonical.index(axis) for axis in "".join(self.groups) if axis in canonical]
        return [*named, *(i for i in range(len(canonical)) if i not in named)]

    def encode(self, x: Tensor, canonical: str = "") -> Tensor:
        canonical = canonical or CANONICAL[x.ndim]
        size = dict(zip(canonical, x.shape, strict=True))
        groups = [group for group in self.groups if group != "D" or "D" in canonical]  # tokens have no features
        shape = [math.prod(size[axis] for axis in group) for group in groups]
        return x.permute(self._order(canonical)).reshape(shape)

    def decode(self, y: Tensor, like: Tensor) -> Tensor | None:
        """`y` with the batch, length and heads of the canonical `like`, or None if it does not have them."""
        canonical = CANONICAL[max(like.ndim, 3)]
        size = dict(zip(canonical[:-1], like.shape, strict=False))
        size["D"] = y.numel() // math.prod(size.values())
        if list(y.shape) != [math.prod(size[axis] for axis in group) for group in self.groups]:
            return None
        order = self._order(canonical)
        unmerged = y.reshape([size[canonical[axis]] for axis in order])
        return unmerged.permute([order.index(axis) for axis in range(len(order))])


@dataclass(frozen=True)
class Patches(Layout):
    """An image of shape (B, C, height, width), whose canonical positions are its square patches."""

    channels: int = 3
    patch: int = 1

    def encode(self, x: Tensor, canonical: str = "") -> Tensor:
        side = math.isqrt(x.size(1))
        grid = x.reshape(x.size(0), side, side, self.channels, self.patch, self.patch)
        return grid.permute(0, 3, 1, 4, 2, 5).reshape(x.size(0), self.channels, side * self.patch, side * self.patch)

    def decode(self, y: Tensor, like: Tensor) -> Tensor | None:
        return None


@dataclass(frozen=True)
class Packed(Layout):
    """Queries, keys and values in one tensor, stacked at an axis."""

    axis: int = 0


@dataclass(frozen=True)
class Axes:
    """Where batch and time lie in an inner tensor, told by their sizes on a call where these are unlike all others."""

    batch: int | None
    time: int
    merged: bool = False  # one axis holds both, sample by sample

    @classmethod
    def within(cls, shape: tuple[int, ...], batch: int, *lengths: int) -> "Axes | None":
        """For the first of these lengths that the shape holds."""
        for length in lengths:
            if shape.count(length) == 1:
                return cls(shape.index(batch) if batch in shape and batch != length else None, shape.index(length))
            if len(shape) == 2 and shape[0] == batch * length:
                return cls(None, 0, merged=True)
        return None

    def read(self, y: Tensor, batch: int) -> Tensor:
        """As (B, T, features)."""
        if self.merged:
            return y.reshape(batch, -1, y.size(-1))
        if self.batch is None:
            return y.movedim(self.time, 0).reshape(1, y.size(self.time), -1).expand(batch, -1, -1)
        return y.movedim((self.batch, self.time), (0, 1)).reshape(y.size(self.batch), y.size(self.time), -1)

    def write(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The inverse of `read`, for a tensor that has a batch axis."""
        if self.merged or self.batch is None:
            return x.reshape(shape)
        rest = [size for axis, size in enumerate(shape) if axis not in (self.batch, self.time)]
        return x.reshape(*x.shape[:2], *rest).movedim((0, 1), (self.batch, self.time)).contiguous()


FUNCTION_LAYOUTS = ("BHTD", "BTHD", "BT(HD)", "BTD", "TBHD", "TBD", "BHDT", "BDT", "HTD", "THD", "TD")
PACKED_LAYOUTS = (Packed("BTHD", 2), Packed("BHTD", 0), Packed("BHTD", 1), Packed("BTHD", 3))
MODULE_LAYOUTS = ("BTD", "TBD", "BDT", "BDT1", "TD")
TOKEN_LAYOUTS = ("BTD", "TBD", "TD")
ROTARY_LAYOUTS = ("BHTD", "BTHD", "BTD", "TBHD", "TBD", "THD", "TD")
POSITION_LAYOUTS = ("BTD", "TBD", "BDT", "TD")
