"""Making a config small while keeping what is special in it. The rules and their exceptions are in hf_shrink.toml."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from keyword import iskeyword
from typing import Any

from ...data.catalogue import read_table
from ..sizes import Sizes

RULES: dict[str, Any] = read_table("hf_shrink.toml")
MOST_LAYERS = 4
OWN_HEAD_WIDTH = 16  # for a model whose heads do not add up to its width
RESERVED_IDS = 4  # the checks draw neither these first ids nor the last
Fields = dict[str, Any]


def small_fields(config: Any, sizes: Sizes) -> Fields:
    """The keyword arguments with which the config's class gives a small likeness of it."""
    fields = config.to_dict()
    layers = _kept_layers(fields, sizes.depth)
    own = _proportioned(config, replace(sizes, depth=max(len(layers), sizes.depth)))
    small = {name: _small(name, value, own) for name, value in fields.items()}
    small |= _per_layer(fields, layers, own)
    defaults = _defaults(config)
    chosen = {
        name: value
        for name, value in small.items()
        if _settable(config, name, defaults)
        and (name not in defaults or value != defaults[name] or value != fields[name])
    }
    if "head_dim" in chosen and fields["head_dim"] == fields.get("qk_rope_head_dim"):
        chosen["head_dim"] = small["qk_rope_head_dim"]
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None and hasattr(part, "to_dict"):
            chosen[name] = ({"model_type": part.model_type} if part.model_type else {}) | small_fields(part, sizes)
    return merged(chosen, RULES["type"].get(config.model_type, {}))


def merged(fields: Fields, changes: Fields) -> Fields:
    """A change to a nested config leaves its other fields as they are."""
    nested = {
        name: merged(fields[name], value)
        for name, value in changes.items()
        if isinstance(value, dict) and isinstance(fields.get(name), dict) and name != "per_layer_config"
    }
    return fields | changes | nested


def _defaults(config: Any) -> Fields:
    with suppress(Exception):  # some classes have no valid defaults
        return type(config)().to_dict()
    return {}


def _settable(config: Any, name: str, defaults: Fields) -> bool:
    """What the class works out for itself is left for it to work out again."""
    taken = {*config.__dataclass_fields__, *inspect.signature(type(config).__init__).parameters, "per_layer_config"}
    taken |= {config.attribute_map.get(alias) for alias in taken}
    spellable = name.isidentifier() and not iskeyword(name)
    return spellable and name not in RULES["dropped"] and (name in taken or name not in defaults)


def _proportioned(config: Any, sizes: Sizes) -> dict[str, int]:
    """Key-value heads stay as many as the heads, fewer, or one; a head width of its own stays one."""
    fields = config.to_dict()
    heads, width = (fields.get(config.attribute_map.get(n, n)) for n in ("num_attention_heads", "hidden_size"))
    groups = fields.get("num_key_value_heads") or fields.get("num_kv_heads") or fields.get("num_query_groups")
    head_width = fields.get("head_dim")
    apart = all(type(n) is int for n in (heads, width, head_width)) and heads * head_width != width
    return vars(sizes) | {
        "kv_heads": sizes.heads if groups and groups == heads else sizes.kv_heads,
        "head_width": OWN_HEAD_WIDTH if apart and "qk_nope_head_dim" not in fields else sizes.head_width,
    }


def _small(name: str, value: Any, sizes: dict[str, int]) -> Any:
    if re.search(r"_token_(ids?|index)$", name):
        return _token(value, sizes["vocab"])
    if isinstance(value, list) and value and all(type(item) is int for item in value) and "layers" not in name:
        return [_small(name.removesuffix("_per_layer"), item, sizes) for item in value]
    if type(value) is not int or value <= 0:
        return value
    rule = next((rule for pattern, rule in RULES["size"].items() if re.fullmatch(pattern, name)), "keep")
    wanted = value if rule == "keep" else sizes.get(rule, rule)
    return wanted if rule in ("heads", "head_width") and value > 1 else min(value, wanted)


def _token(value: Any, vocab: int) -> Any:
    if isinstance(value, list):
        return [_token(item, vocab) for item in value]
    return vocab - 1 if type(value) is int and value >= RESERVED_IDS else value


def _depth(fields: Fields) -> int:
    counts = (value for name, value in fields.items() if re.fullmatch(RULES["layers"]["count"], name))
    listed = max(len(fields.get(name) or []) for name in RULES["layers"]["kinds"])
    return next((count for count in counts if type(count) is int), listed)


def _lists(fields: Fields) -> tuple[Fields, Fields]:
    """The lists with one item a layer, and the lists of layers' indices."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    indices = {name: value for name, value in lists.items() if re.fullmatch(RULES["layers"]["indices"], name)}
    return {n: v for n, v in lists.items() if len(v) == _depth(fields) > 2 and n not in indices}, indices


def _overrides(fields: Fields) -> dict[int, Fields]:
    return {int(layer): changes for layer, changes in (fields.get("per_layer_config") or {}).items()}


def _kept_layers(fields: Fields, least: int) -> list[int]:
    """The first layer of each kind, and then the earliest others."""
    each, indices = _lists(fields)
    kinds: dict[str, int] = {}
    for layer in range(_depth(fields)):
        kind = [v[layer] for v in each.values() if len(set(map(str, v))) <= MOST_LAYERS]
        kinds.setdefault(repr([kind, [layer in v for v in indices.values()], _overrides(fields).get(layer)]), layer)
    kept = list(kinds.values())[:MOST_LAYERS]
    others = [layer for layer in range(_depth(fields)) if layer not in kept]
    return sorted(kept + others[: max(0, least - len(kept))])


def _per_layer(fields: Fields, layers: list[int], sizes: dict[str, int]) -> Fields:
    each, indices = _lists(fields)
    small: Fields = {name: _small(name, [value[layer] for layer in layers], sizes) for name, value in each.items()}
    small |= {
        name: [new for new, old in enumerate(layers) if old in value] for name, value in indices.items() if layers
    }
    if overrides := _overrides(fields):
        small["per_layer_config"] = {
            new: {name: _small(name, value, sizes) for name, value in overrides[old].items()}
            for new, old in enumerate(layers)
            if old in overrides
        }
    return small
