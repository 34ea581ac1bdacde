"""Canonical inputs: batch first, then time, whatever the target's own habits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .masks import Port

SEQUENCES = ("x", "keys", "values")


@dataclass(frozen=True)
class Stream:
    """What one sequence holds: tokens from a pool, or features. No width means that the caller chooses it."""

    tokens: tuple[int, ...] = ()
    width: int | None = None

    def draw(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """On the CPU and in float32, so that a seed gives the same numbers for every device and dtype."""
        if self.tokens:
            return torch.tensor(self.tokens)[torch.randint(len(self.tokens), shape[:2], generator=generator)]
        return torch.randn(shape, generator=generator, dtype=torch.float32)

    def other_than(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """A tensor like `x` that differs from it at every position."""
        if not self.tokens:
            return self.draw(tuple(x.shape), generator).to(x)
        pool = torch.tensor(self.tokens)  # each token moves on in the pool, by less than a full turn
        step = torch.randint(1, len(pool), x.shape, generator=generator)
        return pool[(torch.searchsorted(pool, x.cpu().contiguous()) + step) % len(pool)].to(x)


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call. Keys and values lie on a second sequence, the memory, if `cross` is set."""

    x: Tensor
    keys: Tensor | None = None
    values: Tensor | None = None
    cross: bool = False
    masks: Mapping[Port, Tensor] = field(default_factory=dict)  # (B, queries, keys), True where a key may be read
    causal: bool = False  # raise the causal flag
    offset: int = 0  # the position of the first token
    labels: Tensor | None = None
    weights: bool = False  # ask for the attention weights
    scale: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)  # arguments passed as they are

    @property
    def batch(self) -> int:
        return self.x.size(0)

    @property
    def length(self) -> int:
        return self.x.size(1)

    @property
    def sides(self) -> tuple[bool, ...]:
        """Its sequences, as the values that a `memory` argument can take."""
        return (False, True) if self.cross else (False,)

    def length_of(self, memory: bool) -> int:
        return self.keys.size(1) if memory and self.keys is not None else self.length

    def tensors(self, memory: bool | None = None) -> dict[str, Tensor]:
        """The tensors of the memory, of the target's own sequence, or by default of both."""
        held = {"x": (self.x, False), "keys": (self.keys, self.cross), "values": (self.values, self.cross)}
        return {name: t for name, (t, side) in held.items() if t is not None and memory in (None, side)}

    def map(self, change: Callable[[Tensor], Tensor], memory: bool | None = None) -> "Inputs":
        """With those tensors changed."""
        changed: dict[str, Any] = {name: change(t) for name, t in self.tensors(memory).items()}
        return replace(self, **changed)

    def scaled(self, factor: float) -> "Inputs":
        return self.map(lambda t: t * factor)

    def tracked(self) -> "Inputs":
        """With copies of its tensors that take a gradient."""
        return self.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))

    def repeating_first_token(self, memory: bool | None = None) -> "Inputs":
        return self.map(lambda t: t[:, :1].expand_as(t), memory)

    def unmasked_by(self, port: Port) -> "Inputs":
        """With a mask that hides nothing."""
        return self.masked(port, torch.ones(self.batch, self.length_of(port.memory), dtype=torch.bool))

    def masked(self, port: Port, allowed: Tensor) -> "Inputs":
        """With a mask more, given as (B, keys) or as (B, queries, keys). Two for one parameter become one."""
        allowed = allowed.to(self.x.device)
        allowed = (allowed[:, None] if allowed.ndim == 2 else allowed).expand(self.batch, self.length, -1)
        masks = dict(self.masks)
        for given in list(filter(port.clashes, masks)):
            allowed = allowed & masks.pop(given)
            if given.per_query and not port.per_query:
                port = given
        return replace(self, masks={**masks, port: allowed})

    def grouped(self, heads: int) -> "Inputs":
        """With this many key and value heads."""
        assert self.keys is not None and self.values is not None
        return replace(self, keys=self.keys[:, :, :heads], values=self.values[:, :, :heads])

    def reordered(self, order: list[int] | Tensor, memory: bool = False) -> "Inputs":
        return self.map(lambda t: t[:, order], memory)

    def samples(self, chosen: list[int]) -> "Inputs":
        masks = {port: allowed[chosen] for port, allowed in self.masks.items()}
        labels = None if self.labels is None else self.labels[chosen]
        return replace(self.map(lambda t: t[chosen]), masks=masks, labels=labels)

    def span(self, start: int, stop: int) -> "Inputs":
        """Positions start to stop, as a step after those before them."""
        masks = {
            port: allowed[:, start:stop] if port.memory else allowed[:, start:stop, :stop]
            for port, allowed in self.masks.items()
        }
        labels = None if self.labels is None else self.labels[:, start:stop]
        cut = self.map(lambda t: t[:, start:stop], memory=False)
        return replace(cut, masks=masks, labels=labels, offset=self.offset + start)

    def shorter_memory(self, stop: int) -> "Inputs":
        masks = {port: allowed[..., :stop] if port.memory else allowed for port, allowed in self.masks.items()}
        return replace(self.map(lambda t: t[:, :stop], memory=True), masks=masks)


def spread(where: Tensor, over: Tensor) -> Tensor:
    """A mask over leading axes, with the trailing axes that let it broadcast against `over`."""
    return where.to(over.device).reshape(*where.shape, *[1] * (over.ndim - where.ndim))
