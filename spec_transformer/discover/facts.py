"""What an object says about itself: its names, its attributes and its config.

A subject's `facts` hold numbers and flags under the roles of names.toml's [constructor] table, and these:

    special         the token ids that mean something
    vocabulary      the size of the largest token table
    stretched       its rotary frequencies are rescaled on purpose
    stretch_factors the numbers that it holds for that purpose
    known_parts     the paths of the library modules whose known variants are in the profile
    differentiable  False if it has no backward pass
    copies_inputs   it gets copies of the tensors that we pass, as a JAX function does
    causal_hint     its causal flag only vouches for the mask that comes with it
    pinned          the profile entries that a baseline states
    shifts_labels   given only labels, it makes the decoder's input from them
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import nn

from ..data.names import has_role, role, says
from ..subject.modules import attributes, type_name, walk
from .construct import Built
from .sizes import is_fact

# A scale is not among these: a wrong one is stored on the module just as a right one is.
_FROM_ROOT = ("causal", "batch_first", "length", "ignore", "soft_cap", "image", "patch", "width", "head_width")
_FROM_ANY = ("heads", "kv_heads", "window", "pad", "eps", "base")


def names(built: Built) -> list[str]:
    """The name by which it was asked for, and its class's."""
    return list(dict.fromkeys([built.name, type_name(built.obj)]))


def config_of(obj: Any) -> Any:
    held = attributes(obj)
    if "config" in held:
        return held["config"]
    return next((value for name, value in held.items() if role("constructor", name) == "config"), None)


def gather(built: Built) -> dict[str, Any]:
    """What it was built with comes first. A library's model has its facts from the library alone."""
    facts, config = dict(built.facts), config_of(built.obj)
    special = {facts[found] for found in ("pad", "special") if found in facts}
    own = [attributes(built.obj), config if isinstance(config, Mapping) else attributes(config)]
    parts = [attributes(module) for module in walk(built.obj).values()]
    from_root, from_any = (_FROM_ANY + _FROM_ROOT, _FROM_ANY) if built.only is None else ((), ())
    for tables, wanted in ((own, from_root), (parts, from_any)):
        for found, value in _by_role(tables, "pad", "special", "stretch", *wanted):
            if found in ("pad", "special"):
                special.add(value)
            if found == "stretch" and value != 1:
                facts["stretched"] = True
            if found == "stretch" and value > 1:
                facts["stretch_factors"] = {*facts.get("stretch_factors", ()), value}
            if found in wanted:
                facts.setdefault(found, value)
    vocabulary = max((table.num_embeddings for table in token_tables(built.obj)), default=facts.get("vocab"))
    return facts | {"special": special, "vocabulary": vocabulary}


def _by_role(tables: Iterable[Mapping[Any, Any]], *wanted: str) -> Iterator[tuple[str, Any]]:
    numbers = (
        (str(name), value) for table in tables for name, value in table.items() if isinstance(value, int | float)
    )
    for name, value in dict.fromkeys(numbers):
        found = role("constructor", name) if has_role("constructor", name, *wanted) else None
        if found and is_fact(found, value):
            yield found, value


def token_tables(obj: Any) -> list[nn.Embedding]:
    embeddings = {path: module for path, module in walk(obj).items() if isinstance(module, nn.Embedding)}
    return [table for path, table in embeddings.items() if not says("not_tokens", *path.split(".")[-2:])]


def widths(obj: Any, facts: dict[str, Any]) -> list[int]:
    """Sizes that its input's last axis may have, likeliest first."""
    stated = ("embed_dim", "in_features", "in_channels")
    found = []
    for module in walk(obj).values():
        found += [getattr(module, name, None) for name in stated]
        found += [t.size(-1) for t in (*module.parameters(recurse=False), *module.buffers(recurse=False)) if t.ndim]
    by_root, by_parts = found[: len(stated)], found[len(stated) :]
    ordered = [*by_root, facts.get("width"), *by_parts, facts.get("head_width")]
    return list(dict.fromkeys(size for size in ordered if type(size) is int and size > 0))[:4]
