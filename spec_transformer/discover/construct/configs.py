"""What to pass where a constructor wants a config."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from ...data.names import role, says
from ..load import complete
from ..signatures import REQUIRED, Parameter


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


def wants_config(parameter: Parameter, found: str | None, classes: list[type]) -> bool:
    if found == "config" or re.search(r"(Config|Args|Params)\b", parameter.annotation):
        return True
    return parameter.required and any(is_dataclass(cls) and parameter.annotation == cls.__name__ for cls in classes)


def config_class(parameter: Parameter, classes: list[type], home: str | None) -> type | None:
    """That of its default, or the one annotated, or else one that the module `home` defines."""
    if not (parameter.required or parameter.default is None or isinstance(parameter.default, dict)):
        return type(parameter.default)
    for cls in filter(parameter.annotated_with, classes):
        if says("config_class", cls.__name__) or parameter.annotation == cls.__name__:
            return cls
    if "dict" in parameter.annotation.lower():
        return None
    return next((cls for cls in classes if cls.__module__ == home and says("config_class", cls.__name__)), None)


def example_fields(parameter: Parameter, cls: type | None, scope: dict[str, Any]) -> dict[str, Any]:
    """The author's own values: from the file's config dicts, a config class without arguments, and the default."""
    tables: list[Any] = [t for name, t in scope.items() if isinstance(t, dict) and says("config_dict", name)]
    if cls:
        complete(cls)
        tables += [vars(cls()), vars(cls)]
    if isinstance(parameter.default, dict):
        tables.append(parameter.default)
    return {name: value for table in tables for name, value in table.items()}


def field_role(name: str, others: Iterable[str]) -> str | None:
    """`hidden` is the feed-forward's width where another field is the model's."""
    found = role("constructor", name)
    if found != "hidden":
        return found
    return "ff" if any(role("constructor", other) == "width" for other in others) else "width"
