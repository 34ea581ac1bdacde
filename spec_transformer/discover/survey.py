"""Finding the Transformer code that a module defines."""

import inspect
from types import ModuleType
from typing import Any

from torch import nn

from ..data.names import role, says
from .kinds import is_factory, takes_qkv
from .signatures import parameters


def transformer_names(module: ModuleType) -> list[str]:
    """Its own public classes and functions that are one of the six kinds, as far as their source tells."""
    own = {
        name: member
        for name, member in vars(module).items()
        if getattr(member, "__module__", None) == module.__name__ and getattr(member, "__name__", None) == name
    }
    classes = {name: cls for name, cls in own.items() if isinstance(cls, type) and issubclass(cls, nn.Module)}
    mentions = {name: _mentions(cls) for name, cls in classes.items() if hasattr(cls, "forward")}
    attending = {
        name for name, used in mentions.items() if says("attention", name, *used) or says("transformer", name, *used)
    }
    for _ in classes:
        attending |= {name for name, used in mentions.items() if used & attending}
    found = attending | {name for name, cls in classes.items() if _is_small_part(name, cls.forward, parameters(cls))}
    for name, function in own.items():
        if (
            inspect.isfunction(function)
            and not is_factory(function)
            and not says("padding", name)
            and "mask" not in name
        ):
            found |= {name} if takes_qkv(parameters(function)) or _is_small_part(name, function, []) else set()
    return [name for name in own if name in found and not name.startswith("_")]


def _mentions(cls: type) -> set[str]:
    methods = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
    codes = [method.__code__ for method in methods]
    codes += [inner for code in codes for inner in code.co_consts if inspect.iscode(inner)]
    return {name for code in codes for name in code.co_names} | {base.__name__ for base in cls.__mro__[1:]}


def _is_small_part(name: str, function: Any, built_from: list[Any]) -> bool:
    """A norm or a position encoding, and no wrapper of another module or helper of a few lines."""
    if any(p.required and role("constructor", p.name) is None for p in built_from):
        return False
    unnamed = [p for p in parameters(function) if p.required and p.name != "self" and role("call", p.name) is None]
    return len(unnamed) <= 1 and (says("norm", name) or says("position", name)) and name != "rotate_half"
