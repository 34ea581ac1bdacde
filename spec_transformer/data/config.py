"""The [tool.spec-transformer] table of pyproject.toml, and the validation that the command and the API share."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .catalogue import CATALOGUE, select
from .errors import NoVerdict, unknown
from .profile import parse_declaration
from .request import DTYPES, EFFORTS, Options, Target

FILE = Path("pyproject.toml")
TABLE = "spec-transformer"
TARGET_KEYS = ("arguments", "declare", "waivers")


class Setting(NamedTuple):
    takes: str  # the valid values, in words
    accepts: Callable[[Any], bool]


SETTINGS = {
    "effort": Setting(f"one of {', '.join(EFFORTS)}", lambda value: value in EFFORTS),
    "dtype": Setting(f"one of {', '.join(DTYPES)}", lambda value: value in DTYPES),
    "device": Setting('text such as "cpu" or "cuda:0"', lambda value: isinstance(value, str)),
    "seed": Setting("a whole number from 0 to 2**32 - 1", lambda value: type(value) is int and 0 <= value < 2**32),
    "timeout": Setting("a number of seconds above 0", lambda value: type(value) in (int, float) and value > 0),
}


@dataclass(frozen=True)
class Config:
    targets: tuple[Target, ...] = ()
    shared: Target = field(default_factory=lambda: Target(""))  # what is stated of every target
    defaults: dict[str, Any] = field(default_factory=dict)  # for fields of Options
    timeout: float | None = None  # not in Options, since it is kept by whoever waits for the run

    def options(self, **given: Any) -> Options:
        """The validated options of one run. One that is left out, or given as None, gets the config's default."""
        chosen = {key: value for key, value in given.items() if value is not None}
        _validate_settings(chosen)
        return Options(**(self.defaults | chosen))


def read_config(path: Path = FILE) -> Config:
    """The validated table. It is empty where the file or the table is absent."""
    if not path.is_file():
        return Config()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise NoVerdict(f"Cannot read {path} as UTF-8 TOML: {error}") from error
    try:
        return _parse_table(_our_table(document))
    except NoVerdict as error:
        raise NoVerdict(f"{path}, [tool.{TABLE}]: {error}") from error


def split_words(given: str | Iterable[str]) -> tuple[str, ...]:
    """Words that were given one by one, or with commas between them."""
    texts = [given] if isinstance(given, str) else given
    return tuple(word.strip() for text in texts for word in text.split(","))


def parse_only(only: str | Iterable[str] | None) -> tuple[str, ...]:
    """Check ids and areas. An unknown one raises NoVerdict."""
    words = () if only is None else split_words(only)
    select(words)
    return words


def parse_target(name: str = "", *, arguments: object = None, declare: object = None, waivers: object = None) -> Target:
    """A target with its constructor arguments, declarations and waivers, each validated."""
    declarations = _join_dotted_keys(_as_table("declare", declare))
    declared = {key: parse_declaration(key, value) for key, value in declarations.items()}
    return Target(name, _as_table("arguments", arguments), declared, waivers=_parse_waivers(waivers))


def _parse_waivers(table: object) -> dict[str, str]:
    waivers = _join_dotted_keys(_as_table("waivers", table))
    for id, reason in waivers.items():
        if id not in CATALOGUE:
            raise unknown("check", id, CATALOGUE)
        if not isinstance(reason, str) or not reason.strip():
            raise NoVerdict(f'a waiver needs its reason, as in "{id}" = "why this may fail".')
    return waivers


def _our_table(document: dict[str, Any]) -> dict[str, Any]:
    """A table whose name is nearly ours is refused, since all that it states would be silently ignored."""
    tools = _as_table("tool", document.get("tool"))
    for name in tools:
        if name != TABLE and name.lower().replace("_", "-").removesuffix("s") == TABLE:
            raise unknown("table", f"tool.{name}", [f"tool.{TABLE}"])
    return _as_table("it", tools.get(TABLE))


def _parse_table(table: dict[str, Any]) -> Config:
    _refuse_unknown_keys(table, ("targets", *TARGET_KEYS, *SETTINGS))
    _validate_settings(table)
    return Config(
        targets=_parse_targets(table.get("targets", [])),
        shared=parse_target("", **{key: table.get(key) for key in TARGET_KEYS}),
        defaults={key: table[key] for key in SETTINGS if key in table and key != "timeout"},
        timeout=table.get("timeout"),
    )


def _parse_targets(targets: object) -> tuple[Target, ...]:
    if isinstance(targets, list) and all(isinstance(name, str) for name in targets):
        return tuple(map(Target, targets))
    if isinstance(targets, dict):
        return tuple(_parse_entry(name, entry) for name, entry in targets.items())
    raise NoVerdict('targets takes a list such as ["model.py:GPT"], or a table with one table for each target.')


def _parse_entry(name: str, entry: object) -> Target:
    try:
        table = _as_table("it", entry)
        _refuse_unknown_keys(table, TARGET_KEYS)
        return parse_target(name, **table)
    except NoVerdict as error:
        raise NoVerdict(f"target {name!r}: {error}") from error


def _validate_settings(values: Mapping[str, Any]) -> None:
    for key, setting in SETTINGS.items():
        if key in values and not setting.accepts(values[key]):
            raise NoVerdict(f"{key} cannot be {values[key]!r}. It takes {setting.takes}.")


def _as_table(name: str, value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise NoVerdict(f"{name} must be a table (a dict) of keys and values, not {value!r}.")
    return dict(value)


def _refuse_unknown_keys(table: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in table:
        if key not in known:
            raise unknown("key", key, known)


def _join_dotted_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted `mask.window = ...` as nested tables. Make one key of it again."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= _join_dotted_keys(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
