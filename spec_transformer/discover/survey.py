"""Finding the Transformer code that a module defines."""

import inspect
from types import ModuleType
from typing import Any

from torch import nn

from ..data.names import role, says
from ..data.request import Contents
from ..subject.code import names_used
from .kinds import is_factory, takes_qkv
from .load import attending_names
from .signatures import parameters


def survey(module: ModuleType) -> Contents:
    """Its own classes and functions that are one of the six kinds, as far as their source tells.

    Any other that computes an attention is left out, unless a target uses it and so has it checked. Such a function
    may also train or save, so it is never called on a guess.
    """
    own = {
        name: member
        for name, member in vars(module).items()
        if getattr(member, "__module__", None) == module.__name__ and getattr(member, "__name__", None) == name
    }
    computing = attending_names(module)
    mentions = {name: _mentions(member) for name, member in own.items()}
    classes = {name: cls for name, cls in own.items() if isinstance(cls, type) and issubclass(cls, nn.Module)}
    functions = {name: member for name, member in own.items() if inspect.isfunction(member)}

    found = _attending({name: mentions[name] for name in classes}, computing)
    found |= {name for name, cls in classes.items() if _is_small_part(name, cls.forward) and _takes_only_sizes(cls)}
    found |= {name for name, function in functions.items() if _is_target_function(function, name in computing)}
    found = {name for name in found if not name.startswith("_")}

    used = set(found)
    while more := {other for name in used for other in mentions[name] if other in own} - used:
        used |= more
    unused = {name for name in computing & own.keys() - used if not _takes_no_data(own[name])}
    found |= {name for name in unused if name in classes or (name in functions and takes_qkv(parameters(own[name])))}
    return Contents([name for name in own if name in found], [name for name in own if name in unused - found])


def _mentions(member: Any) -> set[str]:
    if not isinstance(member, type):
        return names_used([member])
    methods = [getattr(method, "__func__", method) for method in vars(member).values()]  # static ones too
    return names_used(filter(inspect.isfunction, methods)) | {base.__name__ for base in member.__mro__}


def _attending(mentions: dict[str, set[str]], computing: set[str]) -> set[str]:
    """The classes that compute or mention an attention, or mention one that does."""
    found = {name for name, used in mentions.items() if says("attention", *used) or says("transformer", *used)}
    found |= {name for name, used in mentions.items() if used & computing}
    while more := {name for name, used in mentions.items() if used & found} - found:
        found |= more
    return found


def _is_target_function(function: Any, attends: bool) -> bool:
    if is_factory(function) or (says("helper", function.__name__) and not attends):
        return False
    return takes_qkv(parameters(function)) or _is_small_part(function.__name__, function)


def _takes_no_data(member: Any) -> bool:
    """A function of sizes alone, such as a demo, makes its own inputs and is no target."""
    return inspect.isfunction(member) and all(role("constructor", p.name) for p in parameters(member) if p.required)


def _takes_only_sizes(cls: type) -> bool:
    """A norm that must be given another module is a wrapper, such as PreNorm."""
    return all(role("constructor", p.name) for p in parameters(cls) if p.required)


def _is_small_part(name: str, function: Any) -> bool:
    """A norm or a position encoding, with at most one argument of unknown meaning."""
    unnamed = [p for p in parameters(function) if p.required and p.name != "self" and role("call", p.name) is None]
    return len(unnamed) <= 1 and (says("norm", name) or says("position", name))
