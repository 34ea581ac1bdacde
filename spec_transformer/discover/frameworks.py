"""Functions written in NumPy or JAX: telling which, and putting the codec around them."""

import builtins
import inspect
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy
from torch import Tensor

from ..subject.arrays import from_jax, from_numpy
from ..subject.code import code_objects
from .construct import Built

FRAMEWORKS = {"torch": "torch", "triton": "torch", "jax": "jax", "jaxlib": "jax", "numpy": "numpy", "scipy": "numpy"}
TENSOR_METHODS = frozenset(dir(Tensor)) - {*dir(numpy.ndarray), *dir(numpy), *dir(builtins)}


def adapt(built: Built) -> Built:
    """A function of NumPy or JAX arrays as a function of tensors, with the same name and signature."""
    match framework(built.obj):
        case "numpy":
            return replace(built, obj=from_numpy(built.obj), facts={**built.facts, "differentiable": False})
        case "jax":
            return replace(built, obj=from_jax(built.obj), facts={**built.facts, "copies_inputs": True})
    return built


def framework(obj: Any) -> str:
    """Whose arrays it takes, by the libraries that its code names, or else by those that its file imports.

    torch code often calls on NumPy for a constant, and JAX code too, so NumPy ranks last.
    """
    function = _plain(obj)
    if not inspect.isfunction(function):
        return "torch"
    if own := _library(function):
        return own
    words = dict(_words(function, set()))
    named = {_library(value) for value in (obj, *words.values(), *function.__annotations__.values())}
    imported = {_library(value) for value in function.__globals__.values()}
    tensorish = any(value is None and word in TENSOR_METHODS for word, value in words.items())
    if tensorish and "torch" in imported and "jax" not in named:
        named.add("torch")
    return next((name for seen in (named, imported) for name in ("torch", "jax", "numpy") if name in seen), "torch")


def _plain(obj: Any) -> Any:
    """The function under decorators and partial applications."""
    if isinstance(obj, partial):
        return _plain(obj.func)
    return inspect.unwrap(obj) if callable(obj) else obj


def _library(value: Any) -> str | None:
    owner = value if inspect.isroutine(value) or isinstance(value, type) else type(value)
    home = value.__name__ if isinstance(value, ModuleType) else getattr(owner, "__module__", None) or ""
    return FRAMEWORKS.get(home.partition(".")[0])


def _words(function: Any, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Each name in its code and in that of its helpers, with what the name stands for, if that can be told."""
    seen.add(function)
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    modules: list[ModuleType] = []
    for code in code_objects(function):
        for word in (*code.co_freevars, *code.co_names):
            value = scope.get(word, next((vars(module)[word] for module in modules if word in vars(module)), None))
            if word in FRAMEWORKS and value is None:  # imported inside the function
                value = sys.modules.get(word) or ModuleType(word)
            if isinstance(value, ModuleType):
                modules.append(value)
            yield word, value
            helper = _plain(value)
            if inspect.isfunction(helper) and helper not in seen and not _library(helper):
                yield from _words(helper, seen)
