"""Choosing the layers that a small model keeps, where a config describes them one by one."""

import re
from dataclasses import dataclass
from typing import Any

from .fields import Fields

MOST_KINDS = 4
LEAST_LISTED = 3  # a list of one or two items is more often a pair of sizes than a list of layers


@dataclass(frozen=True)
class Layers:
    """The three ways in which a config sets its layers apart."""

    count: int
    settings: dict[str, list[Any]]  # fields with one item for each layer, such as `layer_types`
    indices: dict[str, list[int]]  # fields that list the layers with some trait, such as `mlp_only_layers`
    overrides: dict[int, Fields]  # `per_layer_config`: the fields in which a layer departs from the rest

    @classmethod
    def read(cls, fields: Fields, names: dict[str, Any]) -> "Layers":
        """`names` is the [layers] table of hf_shrink.toml."""
        count = _count(fields, names)
        settings, indices = {}, {}
        for name, value in fields.items():
            if not isinstance(value, list) or not count:
                continue
            if re.fullmatch(names["indices"], name):
                indices[name] = value
            elif len(value) == count >= LEAST_LISTED:
                settings[name] = value
        overrides = {int(layer): changes for layer, changes in (fields.get("per_layer_config") or {}).items()}
        return cls(count, settings, indices, overrides)

    def thinned(self, least: int) -> "Layers":
        """The first layer of each kind, and then the earliest others until there are `least`, numbered anew."""
        first_of_kind: dict[str, int] = {}
        for layer in range(self.count):
            first_of_kind.setdefault(self._kind(layer), layer)
        kept = list(first_of_kind.values())[:MOST_KINDS]
        others = [layer for layer in range(self.count) if layer not in kept]
        return self._only(sorted(kept + others[: max(0, least - len(kept))]))

    def _kind(self, layer: int) -> str:
        """The same text for layers of one kind. A setting with many values, such as a growing width, is no kind."""
        settings = [items[layer] for items in self.settings.values() if len(set(map(str, items))) <= MOST_KINDS]
        traits = [layer in listed for listed in self.indices.values()]
        return repr([settings, traits, self.overrides.get(layer)])

    def _only(self, kept: list[int]) -> "Layers":
        return Layers(
            len(kept),
            {name: [items[layer] for layer in kept] for name, items in self.settings.items()},
            {name: [new for new, old in enumerate(kept) if old in listed] for name, listed in self.indices.items()},
            {new: self.overrides[old] for new, old in enumerate(kept) if old in self.overrides},
        )


def _count(fields: Fields, names: dict[str, Any]) -> int:
    """The number of layers as a field states it, or else as the list of their kinds implies."""
    for name, value in fields.items():
        if type(value) is int and re.fullmatch(names["count"], name):
            return value
    return max(len(fields.get(name) or []) for name in names["kinds"])
