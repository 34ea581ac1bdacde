"""The ways to make a target causal, and the keys that each of its queries is meant to read."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from .inputs import Inputs
from .masks import Port
from .subject import Subject

Route = Literal["itself", "flag"] | Port  # a port is given a look-ahead mask


def always_causal(subject: Subject) -> bool:
    return bool(subject.profile.value("causal")) and subject.profile.value("causal_by") == "itself"


def full_pattern(subject: Subject) -> bool:
    """Whether a query is meant to read every key that no mask hides."""
    return subject.profile.value("pattern", "full") == "full"


def pairwise_ports(subject: Subject) -> list[Port]:
    """Those that can take a look-ahead mask."""
    return [port for port in subject.ports if port.per_query and not port.memory]


def routes(subject: Subject) -> list[Route]:
    if subject.bare and subject.needs_memory:
        return []
    found: list[Route] = ["itself"] if always_causal(subject) else []
    if subject.takes("causal"):
        found.append("flag")
    return [*found, *pairwise_ports(subject)]


def made_causal(subject: Subject, inputs: Inputs, route: Route) -> Inputs:
    if not isinstance(route, Port):
        return replace(inputs, causal=route == "flag")
    look_ahead = torch.ones(inputs.length, inputs.length, dtype=torch.bool).tril().expand(inputs.batch, -1, -1)
    # A flag that only vouches for the mask may be raised when that is a plain look-ahead mask, and the only one.
    vouch = bool(subject.facts.get("causal_hint")) and not inputs.masks and not route.per_sample
    return replace(inputs.masked(route, look_ahead), causal=vouch)


def causal_if_possible(subject: Subject, inputs: Inputs) -> Inputs:
    """The inputs, made causal by the target's first route if it has any."""
    ways = routes(subject)
    return made_causal(subject, inputs, ways[0]) if ways else inputs


def describe(route: Route) -> str:
    """Words to append to a clause."""
    if isinstance(route, Port):
        return f" under a look-ahead {route}"
    return " with the causal flag set" if route == "flag" else ""


def distances(length: int) -> Tensor:
    """(queries, keys): how far the key lies behind the query."""
    return torch.arange(length)[:, None] - torch.arange(length)


def must_read(subject: Subject, length: int, causal: bool) -> Tensor:
    """(queries, keys): the pairs that are meant to be connected, whatever the layers add."""
    profile, behind = subject.profile, distances(length)
    window = profile.value("window") or 1
    match profile.value("pattern", "full"):
        case "window":
            near = behind.abs() <= profile.value("reach", (window - 1) // 2)
        case "blocks":
            block = torch.arange(length) // window
            near = block[:, None] == block
        case "sparse":
            near = behind == 0
        case _:
            near = torch.ones(length, length, dtype=torch.bool)
    return near & (behind >= 0) if causal else near
