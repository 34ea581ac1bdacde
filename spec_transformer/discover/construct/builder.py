"""Choosing a value for each parameter of a constructor, by the role that its name suggests."""

import inspect
import re
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...data.errors import NoVerdict
from ...data.names import role, says, words
from ...subject.code import strings_used
from ...subject.modules import type_name
from ..load import complete, provide_missing
from ..signatures import REQUIRED, Parameter, constructor_parameters, takes_any
from ..sizes import USUAL, Sizes, is_fact, usual_scale
from .configs import Config, config_class, example_fields, field_role, wants_config

PART_TRAITS = ("attention", "feed_forward", "rotary", "position", "norm", "encoder", "decoder", "layer")
MOST_NESTED = 4  # parts within parts
ESSENTIAL = ("width", "heads", "depth", "length", "vocab")  # sizes that code may leave unset and cannot do without


@dataclass
class Builder:
    """One attempt to build. Wherever a value is chosen, REQUIRED means that none is passed."""

    scope: dict[str, Any]  # the names beside the target, where configs and parts are looked for
    sizes: Sizes
    arguments: dict[str, Any] = field(default_factory=dict)  # the user's, by name
    keep_defaults: bool = False  # leave the sizes that have a default
    keep_length: bool = False  # leave the maximum length at its default
    fill_unset: bool = False  # give the essential sizes whose default is None
    guess: Any = REQUIRED  # for a whole number of unknown meaning

    facts: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, bool] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    offered: set[str] = field(default_factory=set)  # the names of all parameters that it met
    _calls: dict[int, tuple[Any, Any, dict[str, Any]]] = field(default_factory=dict)  # id -> made, maker, arguments
    _making: list[Any] = field(default_factory=list)

    def make(self, maker: Any, given: dict[str, Any] | None = None) -> Any:
        """Call `maker`. `given` holds values by role, which are used in place of the sizes."""
        complete(maker)
        parameters = constructor_parameters(maker)
        values = self._values(maker, parameters, given or {})
        if not self._making and takes_any(maker):
            values |= self.arguments
            self.offered.update(self.arguments)
        if missing := [p.name for p in parameters if p.required and p.name not in values]:
            names, options = (
                ", ".join(f"`{name}`" for name in missing),
                " ".join(f"--arg {name}=VALUE" for name in missing),
            )
            give = "Give one" if len(missing) == 1 else "Give them"
            raise NoVerdict(f"no value is known for {type_name(maker)}'s {names}. {give} with {options}.")
        made = self._call(maker, values)
        self._calls[id(made)] = made, maker, values
        return made

    def _values(self, maker: Any, parameters: list[Parameter], given: dict[str, Any]) -> dict[str, Any]:
        roles, values = _roles(type_name(maker), parameters), {}
        self._making.append(maker)
        for parameter in parameters:
            found = roles[parameter.name]
            value = given[found] if found and found in given else self._value(parameter, found)
            if value is not REQUIRED:
                values[parameter.name] = value
        self._making.pop()
        return values

    def _call(self, maker: Any, values: dict[str, Any]) -> Any:
        """Adds to `values` what it hands on in `**kwargs` to another class, which only Python's complaint names."""
        try:
            return maker(**values)
        except NameError as error:
            if not provide_missing(error):
                raise
            return self._call(maker, values)
        except TypeError as error:
            complaint = re.match(r"(\w+)\.__init__\(\) missing", str(error))
            inner = self.scope.get(complaint[1]) if complaint and takes_any(maker) else None
            if inner is None or inner is maker:
                raise
        settled = {*values, *strings_used([vars(maker).get("__init__", maker)])}
        values |= self._values(inner, [p for p in constructor_parameters(inner) if p.name not in settled], {})
        return maker(**values)

    def text(self, value: Any) -> str:
        """The value as source code."""
        if id(value) in self._calls:
            _, maker, values = self._calls[id(value)]
            return f"{self.text(maker)}({', '.join(f'{name}={self.text(item)}' for name, item in values.items())})"
        if callable(value) and hasattr(value, "__name__"):
            self.imports[value.__name__] = value.__module__
            return value.__name__
        return repr(value)

    def _value(self, parameter: Parameter, found: str | None) -> Any:
        """The argument for a parameter with this role. What the target ends up with is recorded."""
        name = parameter.name
        self.offered.add(name)
        value = self.arguments[name] if name in self.arguments else self._choose(parameter, found)
        final = parameter.default if value is REQUIRED else value
        if isinstance(final, bool):
            self.flags.setdefault(name, final)
        if found and is_fact(found, final):
            self.facts.setdefault(found, final)
            if found == "length" and final > 0:  # one for each sequence: only the shortest is sure to hold
                self.facts[found] = min(self.facts[found], final)
        if found == "stretch" and final not in (None, False, 1, "default"):
            self.facts["stretched"] = True
        return value

    def _choose(self, parameter: Parameter, found: str | None) -> Any:
        if wants_config(parameter, found, self._classes()):
            return self._config(parameter)
        plain = parameter.annotation in ("int", "float", "bool", "str")
        if parameter.required and not plain and (part := self._part(parameter, found)):
            return part
        if found == "device":
            return self._device(parameter)
        if found and hasattr(self.sizes, found) and not parameter.boolean:
            return getattr(self.sizes, found) if self._overrides(parameter, found) else REQUIRED
        return self._required(parameter, found) if parameter.required else REQUIRED

    def _device(self, parameter: Parameter) -> Any:
        """The device of the run. Code often keeps it, to make masks and positions there in every call."""
        name = self.sizes.device or "cpu"
        default = "cpu" if parameter.default is None else str(parameter.default)
        if not parameter.required and (self.sizes.device is None or default == name):
            return REQUIRED
        if isinstance(parameter.default, torch.device) or "device" in parameter.annotation:
            self.imports["device"] = "torch"  # as its repr names it
            return torch.device(name)
        return name

    def _required(self, parameter: Parameter, found: str | None) -> Any:
        if parameter.boolean:
            return USUAL.get(found or "") is True
        if found == "scale":
            return usual_scale(parameter.name, self.sizes.head_width)
        if found == "dtype":
            return torch.float32
        if found in USUAL:
            return USUAL[found]
        if parameter.annotation == "float":
            return 0.1
        whole = not parameter.annotation or re.match(r"(Optional\[)?int", parameter.annotation)
        return self.guess if whole else REQUIRED

    def _overrides(self, parameter: Parameter, found: str) -> bool:
        """Whether to give a size. A default of None, 0 or -1 is derived or switched off, unless nothing works so."""
        default = parameter.default
        if parameter.required or (found == "dropout" and type(default) in (int, float)):
            return True
        if default is None or default in (0, -1):
            if found == "kv_heads":
                return not self.keep_defaults
            return self.fill_unset and (found in ESSENTIAL or (found == "ff" and default == 0))
        kept = self.keep_defaults or (self.keep_length and found == "length")
        multi_query = found == "kv_heads" and default == 1
        return type(default) is int and default > 0 and not (multi_query or kept)

    def _classes(self) -> list[type]:
        return [value for value in self.scope.values() if isinstance(value, type) and value not in self._making]

    def _config(self, parameter: Parameter) -> Any:
        cls = config_class(parameter, self._classes(), self.scope.get("__name__"))
        if cls is None and parameter.default is None:
            return REQUIRED
        if cls and constructor_parameters(cls):
            return self.make(cls)
        examples = example_fields(parameter, cls, self.scope)

        def invent(name: str) -> Any:
            found, example = field_role(name, [*config, *examples]), examples.get(name, REQUIRED)
            guessable = found is not None or says("count", name)
            value = self._value(Parameter(name, example, annotation="" if guessable else "str"), found)
            if found == "dtype":
                return torch.float32
            return example if value is REQUIRED else value

        config = Config(invent)
        return config

    def _part(self, parameter: Parameter, found: str | None) -> Any:
        """A submodule, from the classes beside the target: the one annotated, or the nearest by name."""
        modules = [cls for cls in self._classes() if issubclass(cls, nn.Module) and cls is not nn.Module]
        if annotated := next(filter(parameter.annotated_with, modules), None):
            return self.make(annotated)
        stack = words(parameter.name) in ("layers", "blocks")
        if (found not in (None, "flag") and not stack) or len(self._making) > MOST_NESTED:
            return None
        best = _nearest_class(parameter.name, type_name(self._making[-1]), modules)
        if best is None or (stack and "List" not in parameter.annotation):
            return None
        if stack:
            return nn.ModuleList(self.make(best) for _ in range(self.sizes.depth))
        complete(best)
        return best if says("factory", parameter.name) else self.make(best)


def _roles(maker: str, parameters: list[Parameter]) -> dict[str, str | None]:
    """By name, except for the false friends, whose meaning depends on their company."""
    roles = {p.name: role("constructor", p.name) for p in parameters}
    widths = [p.name for p in parameters if roles[p.name] == "width" and p.default is not None]
    attends = says("attention", maker)
    for count, name in enumerate([name for name, found in roles.items() if found == "hidden"]):
        second_width = bool(widths or count)
        roles[name] = "ff" if second_width and (not attends or says("layer", maker)) else "width"
    if says("rotary", maker) and not attends and "heads" not in roles.values():
        roles |= dict.fromkeys(widths, "head_width")
        roles |= {p.name: "stretch" for p in parameters if says("factor", p.name) and not p.boolean}
    if {"image", "patch"} & set(roles.values()):
        return roles | {name: "colours" for name in widths if words(name) == "channels"}
    return {name: "width" if found == "colours" else found for name, found in roles.items()}


def _nearest_class(parameter: str, owner: str, classes: list[type]) -> type | None:
    """The class whose name fits that of the parameter best, if any is of the right sort."""
    asked_words = {*words(parameter).split(), *words(owner).split()}

    def traits(name: str) -> set[str]:
        return {trait for trait in PART_TRAITS if says(trait, name)}

    def fit(cls: type) -> tuple[int, ...]:
        asked, shown = traits(parameter), traits(cls.__name__)
        shared_words = asked_words.intersection(words(cls.__name__).split())
        size = len(constructor_parameters(cls))
        return len(asked & shown), shown == asked, len(shared_words), -len(shown - asked), size

    return max((cls for cls in classes if traits(parameter) & traits(cls.__name__)), key=fit, default=None)


def scope_of(obj: Any) -> dict[str, Any]:
    """The globals of the module that defines it."""
    module = sys.modules.get(getattr(obj, "__module__", None) or "")
    return dict(vars(module)) if module else dict(getattr(inspect.unwrap(obj), "__globals__", {}))
