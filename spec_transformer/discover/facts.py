"""What an object says about itself: its names, its attributes and its config."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..data.names import role, says
from ..subject.modules import attributes, type_name, walk
from .build import Built

# A scale is not among these: a wrong one is stored on the module just as a right one is.
_FROM_ROOT = ("causal", "batch_first", "length", "ignore", "soft_cap", "image", "patch", "width", "head_width")
_FROM_ANY = ("heads", "kv_heads", "window", "pad", "eps", "base")


def names(built: Built) -> list[str]:
    """The name by which it was asked for, and its class's."""
    return list(dict.fromkeys([built.name, type_name(built.obj)]))


def config_of(obj: Any) -> Any:
    return next((value for name, value in attributes(obj).items() if role("constructor", name) == "config"), None)


def gather(built: Built) -> dict[str, Any]:
    """Numbers and flags by role. `special` lists the token ids that mean something."""
    facts = dict(built.facts)
    special = {facts[found] for found in ("pad", "special") if found in facts}
    config = config_of(built.obj)
    tables = [(attributes(built.obj), True), (config if isinstance(config, Mapping) else attributes(config), True)]
    tables += [(attributes(module), False) for module in walk(built.obj).values()]
    for table, at_root in tables:
        for name, value in table.items():
            found = role("constructor", str(name))
            if not isinstance(value, int | float) or isinstance(value, bool) != (found in ("causal", "batch_first")):
                continue
            if found in ("pad", "special"):
                special.add(value)
            if found == "stretch" and value != 1:
                facts["stretched"] = True
            if built.only is None and found and (found in _FROM_ANY or (at_root and found in _FROM_ROOT)):
                facts.setdefault(found, value)
    return facts | {"special": special}


def token_tables(obj: Any) -> list[nn.Embedding]:
    embeddings = {path: module for path, module in walk(obj).items() if isinstance(module, nn.Embedding)}
    return [table for path, table in embeddings.items() if not says("not_tokens", *path.split(".")[-2:])]


def widths(obj: Any, facts: dict[str, Any]) -> list[int]:
    """Sizes that its input's last axis may have, likeliest first."""
    found = []
    for module in walk(obj).values():
        found += [
            getattr(module, "embed_dim", None),
            getattr(module, "in_features", None),
            getattr(module, "in_channels", None),
        ]
        found += [t.size(-1) for t in (*module.parameters(recurse=False), *module.buffers(recurse=False)) if t.ndim]
    ordered = [*found[:3], facts.get("width"), *found[3:], facts.get("head_width")]
    return list(dict.fromkeys(size for size in ordered if type(size) is int and size > 0))[:4]
