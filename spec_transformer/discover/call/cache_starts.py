"""Candidates for an empty cache."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...data.errors import NoVerdict
from ...data.names import says
from ...subject.modules import walk
from ..construct import Builder, scope_of
from ..facts import config_of
from ..load import import_target
from ..signatures import Parameter, methods
from ..sizes import Sizes

JUNK = 1e3  # in the unused slots of a preallocated cache
Start = Callable[[Any, int], Any]  # given the target and the batch size


@dataclass(frozen=True)
class Sizer:
    """Calls a cache's constructor or setup method with the target's own sizes."""

    sizes: Sizes
    dtype: torch.dtype
    device: torch.device
    config: Any

    @classmethod
    def of(cls, obj: Any, facts: Mapping[str, Any], sizes: Sizes, dtype: torch.dtype, device: torch.device) -> "Sizer":
        heads = facts.get("heads", sizes.heads)
        stacks = [len(module) for module in walk(obj).values() if isinstance(module, nn.ModuleList)]
        own = replace(
            sizes,
            width=facts.get("head_width", 0) * heads or facts.get("width") or sizes.width,
            heads=heads,
            kv_heads=facts.get("kv_heads", heads),
            depth=facts.get("depth") or max(stacks, default=1),
            length=min(facts.get("length") or sizes.length, sizes.length),
        )
        return cls(own, dtype, device, config_of(obj))

    def call(self, maker: Any, batch: int) -> Any:
        given = {"dtype": self.dtype, "device": self.device, "heads": self.sizes.kv_heads, "depth": self.sizes.depth}
        if self.config is not None:
            given["config"] = self.config
        return Builder({}, replace(self.sizes, batch=batch)).make(maker, given)

    def method(self, name: str, obj: Any, batch: int) -> Any:
        return self.call(getattr(obj, name), batch)

    def buffer(self, axes: str, batch: int) -> torch.Tensor:
        size = {"B": batch, "H": self.sizes.kv_heads, "T": self.sizes.length, "D": self.sizes.head_width}
        return torch.full([size[axis] for axis in axes], JUNK, dtype=self.dtype, device=self.device)

    def pair_of_buffers(self, axes: str, batch: int) -> tuple[torch.Tensor, ...]:
        return self.buffer(axes, batch), self.buffer(axes, batch)


def starts(obj: Any, holders: list[Parameter], sizer: Sizer) -> Iterator[tuple[str, Start]]:
    """Empty caches for the parameters that hold one, by description."""

    def single(make: Callable[[int], Any]) -> Start:
        return lambda obj, batch: make(batch)

    def per_layer(make: Callable[[int], Any]) -> Start:
        return lambda obj, batch: [make(batch) for _ in range(sizer.sizes.depth)]

    yield "none at first", lambda obj, batch: None
    for name in methods(obj, "setup"):
        yield f"made by {name}", partial(sizer.method, name)
    buffers = sizer.pair_of_buffers if len(holders) == 1 else sizer.buffer
    makers: dict[str, Callable[[int], Any]] = {
        "a dict filled in place": lambda batch: {},
        "a list filled in place": lambda batch: [],
        **{f"a {cls.__name__}": partial(sizer.call, cls) for cls in _cache_classes(obj, holders[0])},
        **{f"preallocated {axes} buffers": partial(buffers, axes) for axes in ("BHTD", "BTHD")},
    }
    yield from ((description, single(make)) for description, make in makers.items())
    yield from ((f"{description} per layer", per_layer(make)) for description, make in makers.items())
    yield "a list slot per layer", per_layer(lambda batch: None)


def _cache_classes(obj: Any, holder: Parameter) -> list[type]:
    """Classes named as caches, in the target's module or else in the files beside it."""
    scope = scope_of(type(obj))
    classes = [member for member in scope.values() if isinstance(member, type)]
    if not any(says("cache_class", cls.__name__) for cls in classes) and scope.get("__file__"):
        classes += _classes_beside(Path(scope["__file__"]), scope.get("__package__") or "")

    def is_cache(cls: type) -> bool:
        named = says("cache_class", cls.__name__) or (holder.annotated_with(cls) and "State" in cls.__name__)
        return named and cls is not type(obj) and not says("attention", cls.__name__)

    return list(filter(is_cache, classes))


def _classes_beside(file: Path, package: str) -> Iterator[type]:
    """Generation code often defines the cache that a model is given. It is loaded as a target would be."""
    for sibling in sorted(file.parent.glob("*.py")):
        for name in re.findall(rb"^class (\w*(?:Cache|State)\w*)", sibling.read_bytes(), re.MULTILINE):
            with suppress(NoVerdict):  # it may need something that the target does not
                _, member = import_target(f"{package}.{sibling.stem}" if package else str(sibling), name.decode())
                if isinstance(member, type):
                    yield member
