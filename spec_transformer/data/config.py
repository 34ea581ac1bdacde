"""The [tool.spec-transformer] table of pyproject.toml."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .catalogue import CATALOGUE, select
from .errors import NoVerdict, unknown
from .profile import parse_declaration
from .request import DTYPES, EFFORTS, Options, Target

FILE = Path("pyproject.toml")
TABLE = "spec-transformer"
TARGET_KEYS = ("arguments", "declare", "waivers")
SETTINGS: dict[str, tuple[str, Any]] = {  # what each takes, and the test of that
    "effort": (f"one of {', '.join(EFFORTS)}", lambda value: value in EFFORTS),
    "dtype": (f"one of {', '.join(DTYPES)}", lambda value: value in DTYPES),
    "device": ('text such as "cpu" or "cuda:0"', lambda value: isinstance(value, str)),
    "seed": ("a whole number from 0 to 2**32 - 1", lambda value: type(value) is int and 0 <= value < 2**32),
    "timeout": ("a number of seconds above 0", lambda value: type(value) in (int, float) and value > 0),
}


@dataclass(frozen=True)
class Config:
    targets: tuple[Target, ...] = ()
    shared: Target = field(default_factory=lambda: Target(""))  # what is stated of every target
    settings: dict[str, Any] = field(default_factory=dict)


def read_config(path: Path = FILE) -> Config:
    """The validated table. It is empty where the file or the table is absent."""
    if not path.is_file():
        return Config()
    try:
        return _config(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise NoVerdict(f"Cannot read {path} as UTF-8 TOML: {error}") from error
    except NoVerdict as error:
        raise NoVerdict(f"{path}, [tool.{TABLE}]: {error}") from error


def parse_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a value, each validated."""
    given = {key: settings[key] for key in SETTINGS if settings.get(key) is not None}
    for key, value in given.items():
        wanted, accepts = SETTINGS[key]
        if not accepts(value):
            raise NoVerdict(f"{key} cannot be {value!r}. It takes {wanted}.")
    return given


def parse_only(only: str | Iterable[str]) -> tuple[str, ...]:
    """Check ids and areas, given one by one or with commas between them."""
    words = tuple(word.strip() for text in ([only] if isinstance(only, str) else only) for word in text.split(","))
    select(words)
    return words


def parse_options(settings: Mapping[str, Any], only: str | Iterable[str], **flags: Any) -> Options:
    """The options of one run. The time-out is none of them: whoever waits for the run keeps it."""
    return Options(parse_only(only), **{key: value for key, value in settings.items() if key != "timeout"}, **flags)


def parse_target(name: str, table: Mapping[str, Any]) -> Target:
    """A target with its constructor arguments, declarations and waivers, each validated."""
    arguments, declare, waivers = (_table(key, table.get(key, {})) for key in TARGET_KEYS)
    waivers = _dotted(waivers)
    for id, reason in waivers.items():
        if id not in CATALOGUE:
            raise unknown("check", id, CATALOGUE)
        if not isinstance(reason, str) or not reason.strip():
            raise NoVerdict(f'a waiver needs its reason, as in "{id}" = "why this may fail".')
    declared = {key: parse_declaration(key, value) for key, value in _dotted(declare).items()}
    return Target(name, dict(arguments), declared, waivers=waivers)


def _config(document: dict[str, Any]) -> Config:
    tools = _table("tool", document.get("tool", {}))
    for name in tools:
        if name != TABLE and name.lower().replace("_", "-").removesuffix("s") == TABLE:
            raise unknown("table", f"tool.{name}", [f"tool.{TABLE}"])
    table = _table("it", tools.get(TABLE, {}), ("targets", *TARGET_KEYS, *SETTINGS))
    targets = table.get("targets", {})
    if isinstance(targets, list) and all(isinstance(name, str) for name in targets):
        targets = {name: {} for name in targets}
    if not isinstance(targets, dict):
        raise NoVerdict('targets takes a list such as ["model.py:GPT"], or a table with one table for each target.')
    return Config(tuple(map(_entry, targets.items())), parse_target("", table), parse_settings(table))


def _entry(item: tuple[str, Any]) -> Target:
    name, table = item
    try:
        return parse_target(name, _table("it", table, TARGET_KEYS))
    except NoVerdict as error:
        raise NoVerdict(f"target {name!r}: {error}") from error


def _table(name: str, value: Any, keys: tuple[str, ...] | None = None) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise NoVerdict(f"{name} must be a table of key = value, not {value!r}.")
    for key in value:
        if keys and key not in keys:
            raise unknown("key", key, keys)
    return value


def _dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted `mask.window = ...` as nested tables. Join their keys again."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
