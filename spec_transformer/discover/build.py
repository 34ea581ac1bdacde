"""Constructing a class or factory small, from the roles of its parameters."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..data.errors import NoVerdict, unknown
from ..data.names import role, says, words
from ..data.profile import Entry
from ..subject import Stream
from ..subject.modules import type_name
from .signatures import REQUIRED, Parameter, parameters, takes_any
from .sizes import USUAL, Sizes

MOST_NUMBERS = 500_000_000
PART_TRAITS = ("attention", "feed_forward", "rotary", "position", "norm", "encoder", "decoder", "layer")


@dataclass
class Built:
    """An object, and what its construction tells about it."""

    obj: Any
    text: str  # an expression that builds it
    name: str  # as the user knows it
    facts: dict[str, Any] = field(default_factory=dict)  # role -> the value that it was given
    flags: dict[str, bool] = field(default_factory=dict)  # its boolean arguments
    imports: dict[str, str] = field(default_factory=dict)  # name in `text` -> module
    entries: dict[str, Entry] = field(default_factory=dict)  # for the profile
    only: tuple[str, ...] | None = None  # the call's parameters that may be used, where a library's are known
    memory: tuple[Stream, str, int] | None = None  # a second sequence of fixed layout and length
    owned: bool = True  # False if the user may hold it too


class TooLarge(NoVerdict):
    pass


class Budget(TorchFunctionMode):
    """Refuses a construction before it allocates more than MOST_NUMBERS."""

    left = MOST_NUMBERS

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full):
            shape = args[0] if args and isinstance(args[0], tuple | list) else (kwargs or {}).get("size", args)
            self.left -= math.prod(size for size in shape if isinstance(size, int))
            if self.left < 0:
                raise TooLarge(
                    f"building it would allocate over {MOST_NUMBERS // 10**6} million numbers. Give it smaller sizes "
                    "with --arg NAME=VALUE, or point at a factory that builds it small."
                )
        return func(*args, **(kwargs or {}))


class Config(dict):
    """Stands in for a config of no known class. A field is made up when it is first read, by key or by attribute."""

    def __init__(self, make: Callable[[str], Any]) -> None:
        self.__dict__["_make"] = make

    def __missing__(self, name: str) -> Any:
        value = self._make(name)
        if value is REQUIRED:
            raise KeyError(name)
        return self.setdefault(name, value)

    def __getattr__(self, name: str) -> Any:
        with suppress(KeyError):
            if not name.startswith("_"):
                return self[name]
        raise AttributeError(f"the config has no field {name!r}")

    def __bool__(self) -> bool:
        return True

    def __deepcopy__(self, memo: Any) -> "Config":
        return self

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{key}={value!r}' for key, value in self.items())})"


@dataclass
class Builder:
    scope: dict[str, Any]  # the names beside the target, where configs and parts are looked for
    sizes: Sizes
    arguments: dict[str, Any] = field(default_factory=dict)
    keep_defaults: bool = False
    fill_unset: bool = False
    guess: Any = REQUIRED  # for a whole number of unknown meaning
    facts: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, bool] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    offered: set[str] = field(default_factory=set)
    _calls: dict[int, tuple[Any, Any, dict[str, Any]]] = field(default_factory=dict)
    _making: list[Any] = field(default_factory=list)

    def make(self, maker: Any, given: dict[str, Any] | None = None) -> Any:
        """Call `maker`. `given` holds values by role, which are used in place of the sizes."""
        wanted = constructor_parameters(maker)
        roles = self._roles(maker, wanted)
        self._making.append(maker)
        values = {p.name: (given or {}).get(roles[p.name] or "", REQUIRED) for p in wanted}
        values |= {p.name: self.value(p, roles[p.name]) for p in wanted if values[p.name] is REQUIRED}
        if len(self._making) == 1 and takes_any(maker):
            values |= self.arguments
            self.offered.update(self.arguments)
        self._making.pop()
        for p in wanted:
            if p.required and values[p.name] is REQUIRED:
                raise NoVerdict(
                    f"no value is known for {type_name(maker)}'s `{p.name}`. Give one with --arg {p.name}=VALUE."
                )
        values = {name: value for name, value in values.items() if value is not REQUIRED}
        made = maker(**values)
        self._calls[id(made)] = made, maker, values
        return made

    def text(self, value: Any) -> str:
        if id(value) in self._calls:
            _, maker, values = self._calls[id(value)]
            return f"{self.text(maker)}({', '.join(f'{name}={self.text(item)}' for name, item in values.items())})"
        if callable(value) and hasattr(value, "__name__"):
            self.imports[value.__name__] = value.__module__
            return value.__name__
        return repr(value)

    def _roles(self, maker: Any, wanted: list[Parameter]) -> dict[str, str | None]:
        roles = {p.name: role("constructor", p.name) for p in wanted}
        unset = [p.name for p in wanted if p.default is None]
        widths = [name for name, found in roles.items() if found == "width" and name not in unset]
        hidden = [name for name, found in roles.items() if found == "hidden"]
        name = type_name(maker)
        inner = "width" if says("attention", name) and not says("layer", name) else "ff"
        roles |= {name: inner if widths or i else "width" for i, name in enumerate(hidden)}
        if says("rotary", name) and not says("attention", name) and "heads" not in roles.values():
            roles |= dict.fromkeys(widths, "head_width")
        if "image" not in roles.values() and "patch" not in roles.values():
            return {name: "width" if found == "colours" else found for name, found in roles.items()}
        return roles | {name: "colours" for name in widths if words(name) == "channels"}

    def value(self, p: Parameter, found: str | None) -> Any:
        """The argument for a parameter, or REQUIRED to leave it out."""
        self.offered.add(p.name)
        value = self.arguments[p.name] if p.name in self.arguments else self._choose(p, found)
        final = p.default if value is REQUIRED else value
        if isinstance(final, bool):
            self.flags.setdefault(p.name, final)
        if found and isinstance(final, int | float) and isinstance(final, bool) == (found in ("causal", "batch_first")):
            self.facts.setdefault(found, final)
        if found == "stretch" and final not in (None, False, 1, "default"):
            self.facts["stretched"] = True
        return value

    def _choose(self, p: Parameter, found: str | None) -> Any:
        if found == "config" or re.search(r"(Config|Args|Params)\b", p.annotation):
            return self._config(p) if p.required or p.default is not None or self._config_class(p) else REQUIRED
        if p.required and not re.fullmatch(r"int|float|bool|str", p.annotation) and (part := self._part(p, found)):
            return part
        if p.boolean:
            return USUAL.get(found or "", False) is True if p.required else REQUIRED
        if found and hasattr(self.sizes, found):
            return getattr(self.sizes, found) if self._overrides(p, found) else REQUIRED
        if not p.required:
            return REQUIRED
        if found == "scale":
            return self.sizes.head_width ** (0.5 if "temp" in p.name else -0.5)
        if found == "dtype":
            return torch.float32
        if found in USUAL or p.annotation == "float":
            return USUAL.get(found or "", 0.1)
        return self.guess if re.fullmatch(r"(Optional\[)?int.*|", p.annotation) and found != "config" else REQUIRED

    def _overrides(self, p: Parameter, found: str) -> bool:
        """Whether to give a size. A default of None or -1 is derived or switched off, unless nothing works without."""
        if p.required or (found == "dropout" and type(p.default) in (int, float)):
            return True
        if p.default is None or p.default in (0, -1):
            needed = found in ("width", "heads", "depth", "length", "vocab") or (found == "ff" and p.default == 0)
            return (needed and self.fill_unset) or (found == "kv_heads" and not self.keep_defaults)
        return type(p.default) is int and p.default > (found == "kv_heads") and not self.keep_defaults

    def _classes(self) -> list[type]:
        return [value for value in self.scope.values() if isinstance(value, type) and value not in self._making]

    def _config_class(self, p: Parameter) -> type | None:
        if p.default is not None and not p.required and not isinstance(p.default, dict):
            return type(p.default)
        named = [cls for cls in self._classes() if re.search(rf"\b{cls.__name__}\b", p.annotation)]
        near = [cls for cls in self._classes() if re.search(r"(Config\w*|Args|Params|Cfg)$", cls.__name__)]
        own = [cls for cls in near if cls.__module__ == self.scope.get("__name__")]
        return next(
            (
                cls
                for cls in named + ([] if "ict" in p.annotation else own)
                if cls in near or p.annotation == cls.__name__
            ),
            None,
        )

    def _config(self, p: Parameter) -> Any:
        cls = self._config_class(p)
        if cls and constructor_parameters(cls):
            return self.make(cls)
        tables = [t for name, t in self.scope.items() if isinstance(t, dict) and re.search("(?i)config|cfg|args", name)]
        examples = {
            name: value
            for table in (*tables, vars(cls() if cls else object), vars(cls or object))
            for name, value in table.items()
        }
        examples |= p.default if isinstance(p.default, dict) else {}

        def invent(name: str) -> Any:
            found = role("constructor", name)
            if found == "hidden":
                found = (
                    "ff" if any(role("constructor", other) == "width" for other in [*config, *examples]) else "width"
                )
            unknown = "str" if found is None and not re.match(r"(n|num|d|max)\b", words(name)) else ""
            value = self.value(Parameter(name, examples.get(name, REQUIRED), unknown), found)
            return torch.float32 if found == "dtype" else examples.get(name, REQUIRED) if value is REQUIRED else value

        config = Config(invent)
        return config

    def _part(self, p: Parameter, found: str | None) -> Any:
        """A submodule, from the classes beside the target: the one annotated, or the nearest by name."""
        modules = [cls for cls in self._classes() if issubclass(cls, nn.Module) and cls is not nn.Module]
        if annotated := [cls for cls in modules if re.search(rf"\b{cls.__name__}\b", p.annotation)]:
            return self.make(annotated[0])
        if found not in (None, "flag") and words(p.name) not in ("layers", "blocks"):
            return None
        traits = {trait for trait in PART_TRAITS if says(trait, p.name)}
        asked = set(words(p.name).split()) | set(words(type_name(self._making[-1])).split())

        def fit(cls: type) -> tuple[int, ...]:
            shown = {trait for trait in PART_TRAITS if says(trait, cls.__name__)}
            shared = len(asked & set(words(cls.__name__).split()))
            return len(traits & shown), shown == traits, shared, -len(shown - traits), len(constructor_parameters(cls))

        best = max(modules, key=fit, default=None)
        if best is None or not fit(best)[0] or len(self._making) > 4:
            return None
        if words(p.name) in ("layers", "blocks"):
            return nn.ModuleList(self.make(best) for _ in range(self.sizes.depth)) if "List" in p.annotation else None
        return best if re.search(r"\b(cls|class|type|fn|factory)\b", words(p.name)) else self.make(best)


def constructor_parameters(maker: Any) -> list[Parameter]:
    """With those of the base class, where a class hands its keywords on."""
    own = parameters(maker)
    bases = [base for base in getattr(maker, "__mro__", ())[1:] if "__init__" in vars(base)]
    if isinstance(maker, type) and takes_any(maker) and not own and bases and bases[0] not in (nn.Module, object):
        return constructor_parameters(bases[0])
    return own


def scope_of(obj: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(obj, "__module__", None) or "")
    return dict(vars(module)) if module else dict(getattr(inspect.unwrap(obj), "__globals__", {}))


def builders(maker: Any, sizes: Sizes, arguments: dict[str, Any]) -> Iterator[Builder]:
    """Ways to build it, best first: small, with unset sizes given, to fit its file's globals, plainer, by default."""
    scope = scope_of(maker)
    asked = {role("constructor", name): value for name, value in arguments.items() if type(value) is int}
    sizes = replace(sizes, **{found: value for found, value in asked.items() if found in ("width", "heads")})
    yield Builder(scope, sizes, arguments)
    yield Builder(scope, sizes, arguments, fill_unset=True)
    for guess in (sizes.head_width, sizes.width, sizes.heads):  # the first can be a width, a vocabulary or a head count
        yield Builder(scope, sizes, arguments, guess=guess)
    constants = {role("constructor", name): value for name, value in scope.items() if type(value) is int}
    if fitted := {found: value for found, value in constants.items() if found in ("width", "heads", "vocab")}:
        yield Builder(scope, replace(sizes, **fitted), arguments)
    if constructor_parameters(maker):
        yield Builder(scope, replace(sizes, length=12, kv_heads=sizes.heads), arguments, fill_unset=True)
        yield Builder(scope, replace(sizes, ff=sizes.width, window=16, kv_heads=sizes.heads), arguments)
        yield Builder(scope, replace(sizes, width=256, heads=8), arguments, keep_defaults=True)


def construct(maker: Any, builder: Builder, limited: bool = True) -> Built:
    """With `limited` off there is no bound on its size, for a factory that loads real weights."""
    with Budget() if limited else nullcontext():
        obj = builder.make(maker)
    for name in builder.arguments.keys() - builder.offered:
        raise unknown(f"argument of {type_name(maker)},", name, builder.offered or ["(it takes none)"])
    return Built(
        obj,
        builder.text(obj),
        type_name(maker),
        builder.facts,
        builder.flags,
        builder.imports,
        owned=isinstance(maker, type),
    )
