"""Which parameter of a call is which."""

from dataclasses import dataclass
from typing import Any

from ...data.names import role, says
from ...subject.modules import walk
from ..signatures import Parameter

Roles = dict[str, str | None]  # parameter -> role
SWITCHES = ("causal", "weights", "cache_flag", "training", "grouped")  # the roles that a boolean can have
AS_SWITCH = {"mask": "causal", "cache": "cache_flag"}  # what these names mean when they are booleans
IN_A_NORM: dict[str | None, str] = {"bias": "shift", "scale": "gain"}


@dataclass(frozen=True)
class Signature:
    """A call's parameters, by role."""

    parameters: tuple[Parameter, ...]
    roles: Roles

    def having(self, *roles: str | None) -> list[Parameter]:
        return [p for p in self.parameters if self.roles[p.name] in roles]

    def first(self, found: str) -> Parameter | None:
        return next(iter(self.having(found)), None)

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(p.name for p in self.parameters if p.positional)

    @property
    def by_role(self) -> dict[str, str]:
        return _by_role(self.roles)

    def with_lengths_as_masks(self) -> "Signature":
        """A required `length` is more often a number, but may be each sample's."""
        lengths = [p.name for p in self.parameters[1:] if p.required and says("lengths", p.name)]
        return Signature(self.parameters, self.roles | dict.fromkeys(lengths, "mask"))

    @property
    def optional_decoder_input(self) -> bool:
        """Whether it takes a source first, and can do without the decoder's input."""
        x = self.first("x")
        return bool(x and not x.required and x is not self.parameters[0] and self.first("keys"))


def _by_role(roles: Roles) -> dict[str, str]:
    """The first parameter of each role."""
    return {found: name for name, found in reversed(roles.items()) if found}


def read(given: list[Parameter], obj: Any, kind: str) -> Signature:
    given = given or [Parameter("x")]
    roles = {p.name: _role(p, kind) for p in given}
    target = _by_role(roles).get("target")
    if target and target != given[0].name:
        roles[target] = _target_role(obj, kind, given[0].name)
    sequences = _sequences(given, roles, kind)
    return Signature(tuple(given), roles | {name: found for found, name in sequences.items() if name})


def _role(parameter: Parameter, kind: str) -> str | None:
    found = role("call", parameter.name)
    if parameter.boolean and found not in SWITCHES:
        return AS_SWITCH.get(parameter.name, "other")
    return IN_A_NORM.get(found, found) if kind == "norm" else found


def _target_role(obj: Any, kind: str, first: str) -> str:
    """`target` or `y` is the decoder's input, or a model's labels, or a layer's second sequence."""
    outer = [path for path in walk(obj) if path.count(".") < 2]
    two_stacks = kind in ("model", "layer") and says("decoder", *outer) and says("encoder", *outer)
    if two_stacks or says("source", first):
        return "decoder"
    return "labels" if kind == "model" else "memory"


def _sequences(given: list[Parameter], roles: Roles, kind: str) -> dict[str, str | None]:
    """The parameters for x, the sequence that the output follows, and for the keys and values."""
    named, first = _by_role(roles), given[0].name
    if says("packed", first):
        return {"x": first}
    if kind == "attention-function" and "value" not in named:
        return dict(zip(("x", "keys", "values"), (p.name for p in given if p.name != "module"), strict=False))
    if "query" in named:
        return {"x": named["query"], "keys": named.get("key") or named.get("memory"), "values": named.get("value")}
    if named.get("decoder", first) != first:
        return {"x": named["decoder"], "keys": first}
    memory_first = roles[first] == "memory" and len(given) > 1 and given[1].required
    x = given[1].name if memory_first else first
    keys = named.get("memory") or named.get("key")
    if keys is None and kind != "norm":  # a second tensor of unknown name
        keys = next((p.name for p in given[:2] if p.required and roles[p.name] is None and p.name != x), None)
    return {"x": x, "keys": None if keys == x else keys, "values": named.get("value")}
