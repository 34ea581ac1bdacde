"""The ways to call both targets so that they are asked the same thing, each in its own conventions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..checks.draws import generator, holes, real_rows
from ..data.case import Case
from ..data.comparison import SIDES
from ..subject import Inputs, Port, Subject
from ..subject.routes import Route, always_causal, made_causal, routes
from .pair import Pair

T = TypeVar("T")
# A quiet stream shows what eps does, and a loud one what a clamp or a soft cap does.
LEVELS = {2**-5: "with small activations", 4.0: "with large activations"}
SCALE = 0.37


@dataclass(frozen=True)
class Way:
    cross: bool = False
    ports: tuple[Port, Port] | None = None
    routes: tuple[Route, Route] | None = None
    level: float = 1.0  # the factor on float inputs and on all weights but the matrices
    grouped: bool = False
    scale: float | None = None

    def __str__(self) -> str:
        """The start of a sentence."""
        said = {
            "over a second sequence": self.cross,
            "under a mask given as `{}` and `{}`".format(*[port.name for port in self.ports or ()] or "  "): self.ports,
            "made causal": self.routes and self.routes != ("itself", "itself"),
            LEVELS.get(self.level, ""): self.level != 1,
            "with grouped key heads": self.grouped,
            f"with scale={self.scale}": self.scale,
        }
        return "".join(f"{text}, " for text, holds in said.items() if holds)

    def inputs(self, pair: Pair, case: Case) -> tuple[list[Inputs], Tensor]:
        """The inputs of each target, and the output rows that mean something."""
        first = pair.subjects[0]
        drawn = first.draw(case, self.cross).map(lambda t: t * self.level if t.is_floating_point() else t)
        drawn = replace(drawn, scale=self.scale)
        if self.grouped and case.heads % 2 == 0 and drawn.keys is not None and drawn.values is not None:
            drawn = replace(
                drawn, keys=drawn.keys[:, :, : case.heads // 2], values=drawn.values[:, :, : case.heads // 2]
            )
        both, rows = [drawn, drawn], real_rows(first, drawn, None, None)
        if self.ports and drawn.length_of(self.ports[0].memory) > 1:
            keep, allowed = self._mask(first, drawn, case, self.ports)
            both, rows = (
                [drawn.masked(port, allowed) for port in self.ports],
                real_rows(first, drawn, self.ports[0], keep),
            )
        if self.routes:
            both = [made_causal(*each) for each in zip(pair.subjects, both, self.routes, strict=True)]
        return both, rows

    def _mask(self, subject: Subject, inputs: Inputs, case: Case, ports: tuple[Port, Port]) -> tuple[Tensor, Tensor]:
        """The real keys, and the richest mask that both can be given."""
        keep = holes(subject, inputs, case, max(ports, key=lambda port: port.right_only))
        allowed = keep[:, None].expand(-1, inputs.length, -1)
        if all(port.per_query for port in ports):
            scattered = torch.rand(allowed.shape, generator=generator(case, 2)) > 0.3
            allowed = allowed & scattered.index_fill(2, torch.tensor([0]), True)
        merged = [
            r for r, port in zip(self.routes or (), ports, strict=False) if isinstance(r, Port) and r.clashes(port)
        ]
        if all(port.per_sample for port in (*ports, *merged)):
            return keep, allowed
        return keep[:1].expand_as(keep), allowed[:1].expand_as(allowed)


def ways(pair: Pair) -> list[Way]:
    """The plainest comes first."""
    a, b = pair.subjects
    crossings = [True] if a.needs_memory else [False, True] if a.memory else [False]
    found = [
        Way(cross, ports, causal)
        for cross, causal in product(crossings, causal_routes(pair))
        if not (cross and a.bare and causal and causal != ("itself", "itself"))
        for ports in [None, *_ports(a, b, False) * (not (cross and a.bare)), *_ports(a, b, True) * cross]
    ]
    if all(subject.profile.value("grouped") for subject in pair.subjects):
        found.append(replace(found[0], grouped=True))
    if all("temp" not in subject.convention.roles.get("scale", "temp") for subject in pair.subjects):
        found.append(replace(found[0], scale=SCALE))
    return found + [replace(found[0], level=level) for level in LEVELS if a.dtype.itemsize >= 4]


def causal_routes(pair: Pair) -> list[tuple[Route, Route] | None]:
    """None leaves both as they are. A part is told to be causal where the other one is; a model must know itself."""
    a, b = pair.subjects
    both = _paired(routes(a), routes(b), lambda one, other: (one == other, type(one) is type(other)))
    if not (always_causal(a) or always_causal(b)):
        return [None, *both]
    told = all(subject.kind != "model" or subject.profile.value("causal") for subject in pair.subjects)
    return [*both] if both and told else [None]


def notes(pair: Pair) -> Iterator[str]:
    """What only one of them can be asked."""
    for side, (own, other) in enumerate((pair.subjects, pair.subjects[::-1])):
        alone = [port.name for port in own.ports if all(port.memory != each.memory for each in other.ports)]
        if alone:
            names = ", ".join(f"`{name}`" for name in dict.fromkeys(alone))
            yield f"Only {SIDES[side]} takes a mask of this sort, so padding was not compared: {names}."
        if always_causal(own) and not always_causal(other) and causal_routes(pair)[0]:
            yield f"{SIDES[side]} is causal by itself, so {SIDES[1 - side]} was told to be causal in every call."


def _ports(a: Subject, b: Subject, memory: bool) -> list[tuple[Port, Port]]:
    one, other = ([port for port in subject.ports if port.memory == memory] for subject in (a, b))
    return _paired(one, other, lambda p, q: (p == q, p.per_query == q.per_query, p.per_sample == q.per_sample))


def _paired(one: Sequence[T], other: Sequence[T], likeness: Callable[[T, T], Any]) -> list[tuple[T, T]]:
    """Each of either list with the likest of the other."""
    pairs = list(product(one, other))
    chosen = [[pair for pair in pairs if pair[side] == item] for side, own in enumerate((one, other)) for item in own]
    return list(dict.fromkeys(max(options, key=lambda pair: likeness(*pair)) for options in chosen if options))
