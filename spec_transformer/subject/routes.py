"""The ways to make a target causal, and the keys that each of its queries is meant to read."""

from dataclasses import replace

import torch
from torch import Tensor

from .inputs import Inputs
from .masks import Port
from .subject import Subject

Route = str | Port  # "itself", "flag", or the port that is given a look-ahead mask


def always_causal(subject: Subject) -> bool:
    return bool(subject.profile.value("causal")) and subject.profile.value("causal_by") == "itself"


def routes(subject: Subject) -> list[Route]:
    if subject.bare and subject.needs_memory:
        return []
    built_in = ["itself"] * always_causal(subject) + ["flag"] * ("causal" in subject.convention.roles)
    return [*built_in, *(port for port in subject.ports if port.per_query and not port.memory)]


def look_ahead(inputs: Inputs) -> Tensor:
    return torch.ones(inputs.length, inputs.length, dtype=torch.bool).tril().expand(inputs.batch, -1, -1)


def made_causal(subject: Subject, inputs: Inputs, route: Route) -> Inputs:
    if isinstance(route, Port):
        hint = bool(subject.facts.get("causal_hint")) and not inputs.masks
        return replace(inputs.masked(route, look_ahead(inputs)), causal=hint and route.per_sample is False)
    return replace(inputs, causal=route == "flag")


def describe(route: Route) -> str:
    if isinstance(route, Port):
        return f" under a look-ahead `{route.name}`"
    return " with the causal flag set" if route == "flag" else ""


def must_read(subject: Subject, length: int, causal: bool) -> Tensor:
    """(queries, keys): the pairs that are meant to be connected, whatever the layers add."""
    profile = subject.profile
    query, key = torch.arange(length)[:, None], torch.arange(length)
    pattern, window = profile.value("pattern", "full"), profile.value("window") or 1
    if pattern == "window":
        near = (query - key).abs() <= profile.value("reach", (window - 1) // 2)
    else:
        near = {"full": query + key >= 0, "blocks": query // window == key // window, "sparse": query == key}[pattern]
    return near & (key <= query) if causal else near
