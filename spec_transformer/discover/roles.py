"""Which parameter of a call is which, and the suppliers of those that are neither sequences nor masks."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..data.names import role, says
from ..subject import Inputs
from ..subject.convention import OMIT, Supplier
from ..subject.layouts import Layout
from ..subject.modules import walk
from .signatures import Parameter
from .sizes import USUAL, Sizes


@dataclass(frozen=True)
class Signature:
    """A call's parameters, by role."""

    parameters: tuple[Parameter, ...]
    roles: dict[str, str | None]  # parameter -> role

    def having(self, *roles: str | None) -> list[Parameter]:
        return [p for p in self.parameters if self.roles[p.name] in roles]

    def first(self, found: str) -> Parameter | None:
        return next(iter(self.having(found)), None)

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(p.name for p in self.parameters if p.positional)

    @property
    def by_role(self) -> dict[str, str]:
        return {found: name for name, found in reversed(self.roles.items()) if found}


def read(given: list[Parameter], obj: Any, kind: str) -> Signature:
    given = given or [Parameter("x")]
    roles = {p.name: role("call", p.name) for p in given}
    for p in given:
        if p.boolean and roles[p.name] not in ("causal", "weights", "cache_flag", "training", "grouped"):
            roles[p.name] = "causal" if p.name == "mask" else "cache_flag" if p.name == "cache" else "other"
        if kind == "norm" and roles[p.name] in ("bias", "scale"):
            roles[p.name] = {"bias": "shift", "scale": "gain"}[roles[p.name] or ""]
    named = {found: name for name, found in reversed(roles.items())}
    first = given[0].name
    paths = [path for path in walk(obj) if path.count(".") < 2]
    two_stacks = kind in ("model", "layer") and says("decoder", *paths) and says("encoder", *paths)
    if "target" in named and named["target"] != first:
        translates = two_stacks or says("source", first)
        roles[named["target"]] = "decoder" if translates else "labels" if kind == "model" else "memory"
        named = {found: name for name, found in reversed(roles.items())}
    sequences: dict[str, str | None]
    if says("packed", first):
        sequences = {"x": first}
    elif kind == "attention-function" and "value" not in named:
        sequences = dict(zip(("x", "keys", "values"), (p.name for p in given if p.name != "module"), strict=False))
    elif "query" in named:
        sequences = {"x": named["query"], "keys": named.get("key") or named.get("memory"), "values": named.get("value")}
    elif named.get("decoder", first) != first:
        sequences = {"x": named["decoder"], "keys": first}
    else:
        x = given[1].name if roles[first] == "memory" and len(given) > 1 and given[1].required else first
        unnamed = [p.name for p in given[:2] if p.required and roles[p.name] is None and p.name != x and kind != "norm"]
        keys = named.get("memory") or named.get("key") or next(iter(unnamed), None)
        sequences = {"x": x, "keys": None if keys == x else keys, "values": named.get("value")}
    return Signature(tuple(given), roles | {name: found for found, name in sequences.items() if name})


def constant(value: Any) -> Supplier:
    return lambda inputs, dtype: value


def positions(batched: bool) -> Supplier:
    def supply(inputs: Inputs, dtype: torch.dtype) -> torch.Tensor:
        counted = torch.arange(inputs.offset, inputs.offset + inputs.length, device=inputs.x.device)
        return counted.repeat(inputs.batch, 1) if batched else counted

    return supply


def offset(inputs: Inputs, dtype: torch.dtype) -> int:
    return inputs.offset


def flag(p: Parameter, field: str) -> Supplier:
    """Passed only where it departs from the default: some code refuses an explicit False."""
    return lambda inputs, dtype: wanted if (wanted := getattr(inputs, field)) != bool(p.default) or p.required else OMIT


def labels(p: Parameter, layout: Layout, always: bool) -> Supplier:
    def supply(inputs: Inputs, dtype: torch.dtype) -> Any:
        given = inputs.x if inputs.labels is None and always else inputs.labels
        return (None if p.required else OMIT) if given is None else layout.encode(given).contiguous().clone()

    return supply


def per_feature(value: float, size: int | None = None) -> Supplier:
    return lambda inputs, dtype: torch.full((size or inputs.x.size(-1),), value, dtype=dtype, device=inputs.x.device)


def plain_suppliers(signature: Signature, layout: Layout, sizes: Sizes, condition: int) -> dict[str, Supplier]:
    """For every parameter that needs no search. `condition` is the width of a conditioning vector."""

    def scale(p: Parameter) -> Supplier:
        def supply(inputs: Inputs, dtype: torch.dtype) -> Any:
            usual = inputs.x.size(-1) ** (0.5 if "temp" in p.name else -0.5) if p.required else OMIT
            return usual if inputs.scale is None else inputs.scale

        return supply

    def conditioning(inputs: Inputs, dtype: torch.dtype) -> torch.Tensor:
        return torch.linspace(-1, 1, condition).repeat(inputs.batch, 1).to(inputs.x.device, dtype)

    when_required: dict[str | None, Supplier] = {
        "offset": offset,
        "segments": lambda inputs, dtype: layout.encode(torch.zeros_like(inputs.x)),
        "condition": conditioning,
        "window": constant(sizes.window),
        "tile": constant(8),
        "heads": lambda inputs, dtype: inputs.x.size(2) if inputs.x.ndim == 4 else sizes.heads,
        "length": lambda inputs, dtype: inputs.length,
        "width": lambda inputs, dtype: inputs.x.size(-1),
        "shape": lambda inputs, dtype: (inputs.x.size(-1),),
        "gain": per_feature(1.0),
        "shift": per_feature(0.0),
        "device": lambda inputs, dtype: inputs.x.device,
        "dtype": lambda inputs, dtype: dtype,
        "dropout": constant(0.0),
        "training": constant(False),
        "cache_flag": constant(False),
        **{found: constant(USUAL[found]) for found in ("eps", "base", "soft_cap")},
    }
    suppliers: dict[str, Supplier] = {}
    for p in signature.parameters:
        found = signature.roles[p.name]
        if found in ("causal", "weights"):
            suppliers[p.name] = flag(p, found)
        elif found == "labels":
            suppliers[p.name] = labels(p, layout, always=False)
        elif found == "scale":
            suppliers[p.name] = scale(p)
        elif found == "grouped":
            suppliers[p.name] = lambda inputs, dtype: inputs.tensors()["keys"].size(2) < inputs.x.size(2) or OMIT
        elif p.name == "module":
            suppliers[p.name] = constant(nn.Module().eval())
        elif found not in ("x", "keys", "values") and (p.required or (found in ("dropout", "training") and p.default)):
            suppliers[p.name] = when_required.get(found, constant(False if p.boolean else None))
    return suppliers
