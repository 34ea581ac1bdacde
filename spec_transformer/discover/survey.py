"""Finding the Transformer code that a module defines."""

import inspect
from types import ModuleType
from typing import Any

from torch import nn

from ..data.names import role, says
from ..subject.code import methods_of, names_used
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
    found = _attending(classes)
    found |= {name for name, cls in classes.items() if _is_small_part(name, cls.forward) and _takes_only_sizes(cls)}
    found |= {name for name, member in own.items() if inspect.isfunction(member) and _is_target_function(member)}
    return [name for name in own if name in found and not name.startswith("_")]


def _attending(classes: dict[str, type[nn.Module]]) -> set[str]:
    """Those that mention attention, or a class that does."""
    mentions = {
        name: names_used(methods_of(cls).values()) | {base.__name__ for base in cls.__mro__}
        for name, cls in classes.items()
    }
    found = {name for name, used in mentions.items() if says("attention", *used) or says("transformer", *used)}
    while more := {name for name, used in mentions.items() if used & found} - found:
        found |= more
    return found


def _is_target_function(function: Any) -> bool:
    if is_factory(function) or says("helper", function.__name__):
        return False
    return takes_qkv(parameters(function)) or _is_small_part(function.__name__, function)


def _takes_only_sizes(cls: type) -> bool:
    """A norm that must be given another module is a wrapper, such as PreNorm."""
    return all(role("constructor", p.name) for p in parameters(cls) if p.required)


def _is_small_part(name: str, function: Any) -> bool:
    """A norm or a position encoding, with at most one argument of unknown meaning."""
    unnamed = [p for p in parameters(function) if p.required and p.name != "self" and role("call", p.name) is None]
    return len(unnamed) <= 1 and (says("norm", name) or says("position", name))
