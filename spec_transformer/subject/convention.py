"""A calling convention: who supplies each argument, and where the result lies in what comes back."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .inputs import Inputs
from .layouts import Layout, Packed
from .masks import Slot

OMIT = inspect.Parameter.empty
Supplier = Callable[[Inputs, torch.dtype], Any]  # returns an argument's value, or OMIT
Reader = Callable[[Any, Inputs], Tensor | None]  # returns the canonical output, or None if it is misshapen
MAIN_FIELDS = ("logits", "prediction_logits", "last_hidden_state", "output", "out", "hidden_states")


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What a nested result holds, each with the subscripts that reach it. The usual names of the result come first."""
    if isinstance(value, Mapping):
        for key in sorted(value, key=lambda key: MAIN_FIELDS.index(key) if key in MAIN_FIELDS else len(MAIN_FIELDS)):
            yield from leaves(value[key], f"{path}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    elif is_dataclass(value) and not isinstance(value, type):
        for name in sorted((entry.name for entry in fields(value)), key=lambda name: name not in MAIN_FIELDS):
            yield from leaves(getattr(value, name), f"{path}.{name}")
    else:
        yield path, value


def float_tensors(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


@dataclass(frozen=True)
class Output:
    """Reads the n-th float tensor that is no scalar. With no layout it holds one result per sample."""

    index: int = 0
    layout: Layout | None = None

    def __call__(self, raw: Any, inputs: Inputs) -> Tensor | None:
        tensors = [tensor for tensor in float_tensors(raw) if tensor.ndim]
        if self.index >= len(tensors):
            return None
        y = tensors[self.index]
        if self.layout is None:
            return y.reshape(inputs.batch, 1, -1) if y.size(0) == inputs.batch else None
        return self.layout.decode(y, inputs.x)


@dataclass(frozen=True)
class Convention:
    order: tuple[str, ...]  # the parameters that can be given by position
    roles: Mapping[str, str]  # role -> parameter; x, keys and values are filled from the inputs
    layout: Layout
    read: Reader
    memory_layout: Layout | None = None
    suppliers: Mapping[str, Supplier] = field(default_factory=dict)
    fillers: Mapping[str, tuple[Slot, bool]] = field(default_factory=dict)  # masks that must be given, even if idle
    repeats_x: bool = False  # self-attention is asked for by passing x as keys and values too
    heads: int = 1
    method: str = ""

    def supplying(self, **suppliers: Supplier) -> "Convention":
        return replace(self, suppliers={**self.suppliers, **suppliers})

    def arguments(self, inputs: Inputs, dtype: torch.dtype) -> dict[str, Any]:
        """Fresh tensors for one call, so that a target which writes to its arguments spoils no other."""
        named = self._sequences(inputs)
        named |= {name: supply(inputs, dtype) for name, supply in self.suppliers.items()}
        heads = inputs.x.size(2) if inputs.x.ndim == 4 else self.heads
        for name, (slot, memory) in self.fillers.items():
            keys = inputs.length_of(True) if memory and inputs.cross else inputs.offset + inputs.length
            idle = torch.ones(inputs.batch, inputs.length, keys, dtype=torch.bool, device=inputs.x.device)
            named[name] = slot.encode(idle, heads, dtype)
        for port, allowed in inputs.masks.items():
            if port.replaces_causal:
                allowed = allowed.tril(inputs.offset)
            named |= {slot.name: slot.encode(allowed, heads, dtype).clone() for slot in port.slots}
        return {name: value for name, value in {**named, **inputs.extra}.items() if value is not OMIT}

    def _sequences(self, inputs: Inputs) -> dict[str, Any]:
        tensors = inputs.tensors()
        for port, allowed in inputs.masks.items():
            if port.pad_id is not None:
                role = "keys" if port.memory else "x"
                tensors[role] = tensors[role].masked_fill(~allowed[:, -1, -tensors[role].size(1) :], port.pad_id)
        if isinstance(self.layout, Packed):
            return {self.roles["x"]: torch.stack([self.layout.encode(t) for t in tensors.values()], self.layout.axis)}
        named: dict[str, Any] = {}
        previous = None
        for role in ("x", "keys", "values"):
            if role in tensors:
                layout = self.memory_layout if role != "x" and self.memory_layout else self.layout
                previous = layout.encode(tensors[role]).clone(memory_format=torch.contiguous_format)
            elif not (self.repeats_x or inputs.cross):
                continue
            if role in self.roles:
                named[self.roles[role]] = previous
        return named

    def split(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The leading arguments go by position, as callers pass them."""
        count = next((i for i, name in enumerate(self.order) if name not in named), len(self.order))
        leading = self.order[:count]
        return [named[name] for name in leading], {name: named[name] for name in named if name not in leading}
