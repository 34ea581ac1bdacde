"""A profile: how to call a target and what it is meant to do, each entry with its origin."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from .errors import NoVerdict, unknown

Origin = Literal["declared", "known", "name", "config", "probed"]
KINDS = ("attention-function", "attention-module", "norm", "position", "layer", "model")


@dataclass(frozen=True)
class Entry:
    value: Any
    origin: Origin


class Profile(dict[str, Entry]):
    """Entries by key. The first statement of a key stands, so declarations go in before probes."""

    def value(self, key: str, default: Any = None) -> Any:
        return self[key].value if key in self else default

    def note(self, key: str, value: Any, origin: Origin) -> Any:
        """Record a value unless the key has one, and return the value that stands."""
        return self.setdefault(key, Entry(value, origin)).value

    def stated(self, key: str) -> bool:
        """Whether the entry expresses intent and is no mere observation."""
        return key in self and self[key].origin != "probed"


@dataclass(frozen=True)
class Key:
    """One entry that a profile can hold. `accepts` lists literal values and types."""

    meaning: str
    accepts: tuple[Any, ...]
    convention: bool = True  # a baseline pins it


KEYS: dict[str, Key] = {
    "kind": Key("what the target is", KINDS),
    "causal": Key("whether no position may see a later one", (bool,)),
}


def parse_declaration(key: str, value: Any) -> Any:
    """Validate a declaration from the command line (text) or from a file (typed), and return its value."""
    spec = KEYS.get(key.partition(".")[0])
    if spec is None:
        raise unknown("profile entry", key, KEYS)
    if isinstance(value, str) and value not in spec.accepts:
        value = _typed(value)
    if float in spec.accepts and type(value) is int:
        value = float(value)
    if type(value) in spec.accepts or (isinstance(value, str) and value in spec.accepts):
        return value
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    wanted = ", ".join(names.get(option, option) for option in spec.accepts)
    raise NoVerdict(f"{key} cannot be {value!r}. It takes: {wanted}.")


def _typed(text: str) -> Any:
    try:
        return json.loads({"yes": "true", "no": "false"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


def conventions(profile: Profile) -> dict[str, Any]:
    """The entries that a baseline holds a target to."""
    kept = {key: KEYS.get(key.partition(".")[0]) for key in profile}
    return {key: profile[key].value for key, spec in kept.items() if spec and spec.convention}
