"""A calling convention: who supplies each argument, and where the result lies in what comes back."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .inputs import SEQUENCES, Inputs
from .layouts import Layout, Packed
from .masks import Slot
from .nested import float_tensors

OMIT = inspect.Parameter.empty
Supplier = Callable[[Inputs, torch.dtype], Any]  # returns an argument's value, or OMIT
Reader = Callable[[Any, Inputs], Tensor | None]  # returns the canonical output, or None if it is misshapen


@dataclass(frozen=True)
class Output:
    """Reads the n-th float tensor that is no scalar. With no layout it holds one result per sample."""

    index: int = 0
    layout: Layout | None = None
    added: tuple[int, int] = (0, 0)  # positions that the target puts before and after its input, such as a class token

    def __call__(self, raw: Any, inputs: Inputs) -> Tensor | None:
        tensors = [tensor for tensor in float_tensors(raw) if tensor.ndim]
        if self.index >= len(tensors):
            return None
        out = tensors[self.index]
        if self.layout is None:
            return out.reshape(inputs.batch, 1, -1) if out.size(0) == inputs.batch else None
        if not any(self.added):
            return self.layout.decode(out, inputs.x)
        whole = self.layout.decode(out, inputs.x.new_empty(inputs.batch, inputs.length + sum(self.added)))
        return None if whole is None else whole.narrow(1, self.added[0], inputs.length)


class Filler(NamedTuple):
    """A mask that must be given even when there is nothing to hide."""

    slot: Slot
    memory: bool  # its keys are those of the second sequence

    def idle(self, inputs: Inputs) -> Tensor:
        keys = inputs.length_of(True) if self.memory and inputs.cross else inputs.offset + inputs.length
        return torch.ones(inputs.batch, inputs.length, keys, dtype=torch.bool, device=inputs.x.device)


@dataclass(frozen=True)
class Convention:
    order: tuple[str, ...]  # the parameters that can be given by position
    roles: Mapping[str, str]  # role -> parameter; x, keys and values are filled from the inputs
    layout: Layout
    read: Reader
    memory_layout: Layout | None = None  # where it differs from `layout`
    suppliers: Mapping[str, Supplier] = field(default_factory=dict)  # by parameter
    fillers: Mapping[str, Filler] = field(default_factory=dict)  # by parameter
    repeats_x: bool = False  # self-attention is asked for by passing x as keys and values too
    heads: int = 1  # for masks that have an axis of heads
    added: tuple[int, int] = (0, 0)  # tokens of its own, before and after the input, that its masks must cover too
    method: str = ""  # to call in place of the object itself

    def arguments(self, inputs: Inputs, dtype: torch.dtype) -> dict[str, Any]:
        """Fresh tensors for one call, so that a target which writes to its arguments spoils no other."""
        supplied = {name: supply(inputs, dtype) for name, supply in self.suppliers.items()}
        named = {**self._sequences(inputs), **supplied, **self._masks(inputs, dtype), **inputs.extra}
        return {name: value for name, value in named.items() if value is not OMIT}

    def split(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The leading arguments go by position, as callers pass them."""
        leading = list(takewhile(named.__contains__, self.order))
        return [named[name] for name in leading], {name: named[name] for name in named if name not in leading}

    def _sequences(self, inputs: Inputs) -> dict[str, Any]:
        tensors = _with_pad_tokens(inputs)
        if isinstance(self.layout, Packed):
            return {self.roles["x"]: torch.stack([self.layout.encode(t) for t in tensors.values()], self.layout.axis)}
        named: dict[str, Any] = {}
        latest = None  # values default to the keys, and keys to x
        for role in SEQUENCES:
            if role in tensors:
                layout = self.memory_layout if role != "x" and self.memory_layout else self.layout
                latest = layout.encode(tensors[role]).clone(memory_format=torch.contiguous_format)
            if role in self.roles and (role in tensors or self.repeats_x or inputs.cross):
                named[self.roles[role]] = latest
        return named

    def _masks(self, inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
        heads = inputs.x.size(2) if inputs.x.ndim == 4 else self.heads
        named = {name: filler.slot.encode(filler.idle(inputs), heads, dtype) for name, filler in self.fillers.items()}
        for port, allowed in inputs.masks.items():
            if port.replaces_causal:
                allowed = allowed.tril(inputs.offset)
            if any(self.added) and not port.memory:
                allowed = _with_added_tokens(allowed, *self.added)
            named |= {slot.name: slot.encode(allowed, heads, dtype).clone() for slot in port.slots}
        return named


def _with_added_tokens(allowed: Tensor, before: int, after: int) -> Tensor:
    """The mask with more positions. Each reads what its nearest token reads, and those in front are never hidden."""
    rows = [0] * before + list(range(allowed.size(1))) + [-1] * after
    widened = functional.pad(allowed[:, rows], (before, after), value=True)
    if not torch.equal(allowed[:, 0], allowed[:, -1]):  # under a look-ahead mask, those behind lie in the future
        widened[:, : len(rows) - after, widened.size(2) - after :] = False
    return widened


def _with_pad_tokens(inputs: Inputs) -> dict[str, Tensor]:
    """The sequences, where a target that finds the padding itself is shown it by its pad token."""
    tensors = inputs.tensors()
    for port, allowed in inputs.masks.items():
        if port.pad_id is not None:
            role = "keys" if port.memory else "x"
            real = allowed[:, -1, -tensors[role].size(1) :]
            tensors[role] = tensors[role].masked_fill(~real, port.pad_id)
    return tensors
