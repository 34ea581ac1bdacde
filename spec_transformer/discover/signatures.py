"""What a callable takes."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..data.errors import NoVerdict
from ..data.names import role
from ..subject.code import strings_used
from ..subject.modules import type_name, uncompiled

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any = REQUIRED
    annotation: str = ""
    positional: bool = True

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def boolean(self) -> bool:
        return isinstance(self.default, bool) or self.annotation == "bool"

    def annotated_with(self, cls: type) -> bool:
        return bool(re.search(rf"\b{cls.__name__}\b", self.annotation))


def methods(obj: Any, wanted: str) -> list[str]:
    """The names of its public methods that have this role."""
    names = [name for name in dir(type(obj)) if not name.startswith("_") and role("method", name) == wanted]
    return [name for name in names if callable(getattr(obj, name, None))]


def entry_point(obj: Any, method: str = "") -> Any:
    """The function that runs when it is called, whose signature tells the parameters."""
    if method:
        if not callable(getattr(obj, method, None)):
            raise NoVerdict(f"{type_name(obj)} has no method {method!r}. Correct the declaration.")
        return getattr(obj, method)
    return uncompiled(obj).forward if isinstance(obj, nn.Module) else obj


def parameters(function: Any) -> list[Parameter]:
    """Its named parameters. torch's built-in operators have no signature, only a schema."""
    from_torch = inspect.isbuiltin(function) and str(function.__module__).startswith("torch")
    if from_torch and hasattr(torch.ops.aten, function.__name__):
        schema = getattr(torch.ops.aten, function.__name__).default._schema
        return [
            Parameter(a.name, a.default_value if a.has_default_value() else REQUIRED, positional=not a.kwarg_only)
            for a in schema.arguments
        ]
    return [
        Parameter(p.name, p.default, _text(p.annotation), p.kind is not p.KEYWORD_ONLY)
        for p in _signature(function)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def constructor_parameters(maker: Any) -> list[Parameter]:
    """Those of the base class, where a class only hands its keywords on."""
    own = parameters(maker)
    if own or not (isinstance(maker, type) and takes_any(maker)):
        return own
    base = next((base for base in maker.__mro__[1:] if "__init__" in vars(base)), object)
    settled = strings_used([vars(maker).get("__init__")])  # as by super().__init__(causal=True, **kwargs)
    return (
        []
        if base in (nn.Module, object)
        else [p for p in constructor_parameters(base) if p.required or p.name not in settled]
    )


def takes_any(function: Any) -> bool:
    """Whether it has `**kwargs`."""
    return any(p.kind is p.VAR_KEYWORD for p in _signature(function))


def _signature(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def _text(annotation: Any) -> str:
    if annotation is REQUIRED:
        return ""
    return annotation.__name__ if type(annotation) is type else str(annotation)
