"""Making a config small while keeping what is special in it. The rules and their exceptions are in hf_shrink.toml."""

import inspect
import re
from dataclasses import asdict, replace
from fractions import Fraction
from keyword import iskeyword
from typing import Any

from ...data.catalogue import read_table
from ..sizes import Sizes
from .fields import Fields, stored_name
from .layers import Layers

RULES: dict[str, Any] = read_table("hf_shrink.toml")
OWN_HEAD_WIDTH = 16  # for a model whose heads do not add up to its width
RESERVED_IDS = 4  # the checks draw neither these first ids nor the last
Targets = dict[str, int]  # the small sizes, by the names that the rules use


def small_fields(config: Any, sizes: Sizes) -> Fields:
    """The keyword arguments with which the config's class gives a small likeness of it."""
    fields = config.to_dict()
    small = _worth_passing(config, fields, _shrunk(config, fields, sizes))
    for name in config.sub_configs:
        part: Any = getattr(config, name, None)
        if hasattr(part, "to_dict"):
            model_type = {"model_type": part.model_type} if part.model_type else {}
            small[name] = model_type | small_fields(part, sizes)
    return merged(small, RULES["type"].get(config.model_type, {}))


def merged(fields: Fields, changes: Fields) -> Fields:
    """A change to a nested config leaves its other fields as they are."""
    result = fields | changes
    for name, change in changes.items():
        if isinstance(change, dict) and isinstance(fields.get(name), dict) and name != "per_layer_config":
            result[name] = merged(fields[name], change)
    return result


def _shrunk(config: Any, fields: Fields, sizes: Sizes) -> Fields:
    """Every field at its small size, and the lists of layers cut to those that are kept."""
    layers = Layers.read(fields, RULES["layers"]).thinned(sizes.depth)
    targets = _proportioned(config, fields, replace(sizes, depth=max(layers.count, sizes.depth)))
    small = _small_values(fields | layers.settings, targets) | layers.indices
    if fields.get("per_layer_config"):
        small["per_layer_config"] = {layer: _small_values(own, targets) for layer, own in layers.overrides.items()}
    if "qk_rope_head_dim" in fields and fields.get("head_dim") == fields["qk_rope_head_dim"]:
        small["head_dim"] = small["qk_rope_head_dim"]  # in latent attention, `head_dim` is the rotated part
    if "mrope_section" in (fields.get("rope_parameters") or {}):
        ratio = Fraction(_head_width(config, small), _head_width(config, fields))
        sections = _scaled_sections(fields["rope_parameters"]["mrope_section"], ratio)
        small["rope_parameters"] = fields["rope_parameters"] | {"mrope_section": sections}
    return small


def _head_width(config: Any, fields: Fields) -> int:
    width, heads = (fields[stored_name(config, name)] for name in ("hidden_size", "num_attention_heads"))
    return fields.get("head_dim") or width // heads


def _scaled_sections(sections: list[int], ratio: Fraction) -> list[int]:
    """Multimodal rotary encoding shares a head out among time, height and width, and the shares must fill it."""
    share, rest = divmod(int(sum(sections) * ratio), len(sections))
    return [share] * (len(sections) - 1) + [share + rest]


def _proportioned(config: Any, fields: Fields, sizes: Sizes) -> Targets:
    """The sizes, changed so that the heads keep their proportions to the key-value heads and to the width."""
    targets = asdict(sizes) | {"head_width": sizes.head_width}
    heads = fields.get(stored_name(config, "num_attention_heads"))
    width = fields.get(stored_name(config, "hidden_size"))
    head_width = fields.get("head_dim")
    kv_heads = next((fields[name] for name in RULES["kv_heads"] if fields.get(name)), None)
    if kv_heads and kv_heads == heads:
        targets["kv_heads"] = sizes.heads
    latent = "qk_nope_head_dim" in fields  # its head widths have rules of their own
    if type(heads) is type(width) is type(head_width) is int and heads * head_width != width and not latent:
        targets["head_width"] = OWN_HEAD_WIDTH
    return targets


def _small_values(fields: Fields, targets: Targets) -> Fields:
    return {name: _small_value(name, value, targets) for name, value in fields.items()}


def _small_value(name: str, value: Any, targets: Targets) -> Any:
    if re.search(r"_token_(ids?|index)$", name):
        return _small_token(value, targets["vocab"])
    if isinstance(value, list) and all(type(item) is int for item in value) and "layers" not in name:
        return [_small_value(name.removesuffix("_per_layer"), item, targets) for item in value]
    if type(value) is not int or value <= 1:
        return value
    rule = next((rule for pattern, rule in RULES["size"].items() if re.fullmatch(pattern, name)), "keep")
    if rule == "keep":
        return value
    if rule in ("heads", "head_width"):  # their product must be the width, even if one of them has to grow
        return targets[rule]
    return min(value, targets[rule] if isinstance(rule, str) else rule)


def _small_token(token: Any, vocab: int) -> Any:
    """A special token, or a list of them, moved to an id that the checks never draw."""
    if isinstance(token, list):
        return [_small_token(each, vocab) for each in token]
    return vocab - 1 if type(token) is int and token >= RESERVED_IDS else token


def _worth_passing(config: Any, fields: Fields, small: Fields) -> Fields:
    """Without the fields that stay at their defaults, and those that the class works out for itself."""
    defaults = _defaults(type(config))
    parameters = _parameters(config)
    passed = {}
    for name, value in small.items():
        if name in RULES["dropped"] or not name.isidentifier() or iskeyword(name):
            continue
        stays_at_default = name in defaults and value == defaults[name] == fields[name]
        derived = name in defaults and name not in parameters
        if not (stays_at_default or derived):
            passed[name] = value
    return passed


def _defaults(config_class: Any) -> Fields:
    try:
        return config_class().to_dict()
    except Exception:  # some classes have no valid defaults
        return {}


def _parameters(config: Any) -> set[str]:
    """The fields that its class, or a base class, takes as arguments."""
    names = {"per_layer_config"}
    for cls in type(config).__mro__:
        if "__init__" in vars(cls):
            names.update(inspect.signature(vars(cls)["__init__"]).parameters)
    return names | {stored_name(config, name) for name in names}
