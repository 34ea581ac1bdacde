"""The ways to call both targets so that they are asked the same thing, each in its own conventions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeVar

import torch
from torch import Tensor

from ..data.case import Case
from ..data.comparison import SIDES
from ..primitives.draws import generator, holes, real_rows
from ..subject import Inputs, Port, Subject
from ..subject.routes import Route, always_causal, made_causal, routes
from .pair import Pair
from .pieces import quoted

T = TypeVar("T")
Routes = tuple[Route, Route]
Ports = tuple[Port, Port]
BY_THEMSELVES: Routes = ("itself", "itself")
# A quiet stream shows what eps does, and a loud one what a clamp or a soft cap does.
LEVELS = {2**-5: "with small activations", 4.0: "with large activations"}
SCALE = 0.37  # of the scores, and no default at any head size
SCATTERED = 0.3  # the share of pairs that a mask hides at random, where it can


@dataclass(frozen=True)
class Way:
    cross: bool = False  # over a second sequence
    ports: Ports | None = None  # where each is given a mask
    routes: Routes | None = None  # how each is made causal
    level: float = 1.0  # the factor on float inputs and on all weights but the matrices
    grouped: bool = False
    scale: float | None = None

    def features(self, brief: bool = False) -> Iterator[str]:
        """What sets it apart from a plain call, in words."""
        if self.cross:
            yield "over a second sequence"
        if self.ports:
            in_a, in_b = self.ports
            yield "under a mask" if brief else f"under a mask given as `{in_a.name}` and `{in_b.name}`"
        if self.routes and self.routes != BY_THEMSELVES:
            yield "made causal"
        if self.level != 1:
            yield LEVELS[self.level]
        if self.grouped:
            yield "with grouped key heads"
        if self.scale:
            yield f"with scale={self.scale}"

    def before(self, clause: str) -> str:
        """The clause, led by the features."""
        return ", ".join([*self.features(), clause])

    def inputs(self, pair: Pair, case: Case) -> tuple[list[Inputs], Tensor]:
        """The inputs of each target, and the output rows that mean something."""
        drawn = pair.a.draw(case, self.cross).map(lambda x: x * self.level if x.is_floating_point() else x)
        drawn = replace(drawn, scale=self.scale)
        if self.grouped and case.heads % 2 == 0:
            drawn = drawn.grouped(case.heads // 2)
        if self.ports and drawn.length_of(self.ports[0].memory) > 1:
            real_keys, allowed = self._mask(pair.a, drawn, case, self.ports)
            both = [drawn.masked(port, allowed) for port in self.ports]
            rows = real_rows(pair.a, drawn, self.ports[0], real_keys)
        else:
            both = [drawn, drawn]
            rows = real_rows(pair.a, drawn, None, None)
        if self.routes:
            both = [made_causal(pair.subjects[side], both[side], self.routes[side]) for side in (0, 1)]
        return both, rows

    def _mask(self, subject: Subject, inputs: Inputs, case: Case, ports: Ports) -> tuple[Tensor, Tensor]:
        """The real keys, and the richest mask that both can be given."""
        strictest = max(ports, key=lambda port: port.right_only)
        real_keys = holes(subject, inputs, case, strictest)
        allowed = real_keys[:, None].expand(-1, inputs.length, -1)
        if all(port.per_query for port in ports):
            scattered = torch.rand(allowed.shape, generator=generator(case, 2)) > SCATTERED
            scattered[:, :, 0] = True  # so that no row is empty
            allowed = allowed & scattered
        if self._takes_a_mask_per_sample(ports):
            return real_keys, allowed
        return real_keys[:1].expand_as(real_keys), allowed[:1].expand_as(allowed)

    def _takes_a_mask_per_sample(self, ports: Ports) -> bool:
        """A look-ahead mask that goes to the same parameter is merged with this one, so its port counts too."""
        both = zip(self.routes or (), ports, strict=False)
        merged = [route for route, port in both if isinstance(route, Port) and route.clashes(port)]
        return all(port.per_sample for port in (*ports, *merged))


def ways(pair: Pair) -> list[Way]:
    """The plainest comes first. Sequences, routes and masks come in every combination, and the rest one at a time."""
    found = list(_combinations(pair))
    plainest = found[0]
    if all(subject.profile.value("grouped") for subject in pair.subjects):
        found.append(replace(plainest, grouped=True))
    if all(map(_takes_a_scale, pair.subjects)):
        found.append(replace(plainest, scale=SCALE))
    if pair.a.dtype.itemsize >= 4:  # in 16 bits other levels would show only rounding
        found += [replace(plainest, level=level) for level in LEVELS]
    return found


def _combinations(pair: Pair) -> Iterator[Way]:
    for cross, causal in product(_crossings(pair.a), causal_routes(pair)):
        reads_itself = not (cross and pair.a.bare)  # given a second sequence, bare attention reads only that
        if not reads_itself and causal not in (None, BY_THEMSELVES):
            continue
        yield Way(cross, None, causal)
        if reads_itself:
            yield from (Way(cross, ports, causal) for ports in _ports(pair, memory=False))
        if cross:
            yield from (Way(cross, ports, causal) for ports in _ports(pair, memory=True))


def _crossings(subject: Subject) -> list[bool]:
    """Without a second sequence, with one, or both."""
    if subject.needs_memory:
        return [True]
    return [False, True] if subject.memory else [False]


def _takes_a_scale(subject: Subject) -> bool:
    """A temperature divides where a scale multiplies, so one number would not mean the same to both."""
    parameter = subject.convention.roles.get("scale")
    return parameter is not None and "temp" not in parameter


def causal_routes(pair: Pair) -> list[Routes | None]:
    """None leaves both as they are. A part is told to be causal where the other one is; a model must know itself."""
    a, b = pair.subjects
    paired = _paired(routes(a), routes(b), lambda one, other: (one == other, type(one) is type(other)))
    if not (always_causal(a) or always_causal(b)):
        return [None, *paired]
    may_be_told = all(subject.kind != "model" or subject.profile.value("causal") for subject in pair.subjects)
    return [*paired] if paired and may_be_told else [None]


def notes(pair: Pair) -> Iterator[str]:
    """What only one of them can be asked."""
    for side, own in enumerate(pair.subjects):
        other = pair.subjects[1 - side]
        masked_in_other = {port.memory for port in other.ports}
        if alone := dict.fromkeys(port.name for port in own.ports if port.memory not in masked_in_other):
            yield f"Not compared, since {SIDES[1 - side]} takes no such mask: {quoted(alone)} of {SIDES[side]}."
        if always_causal(own) and not always_causal(other) and causal_routes(pair)[0]:
            yield f"{SIDES[side]} is causal by itself, so {SIDES[1 - side]} was told to be causal in every call."


def _ports(pair: Pair, memory: bool) -> list[Ports]:
    """The masks over the second sequence, or over the first."""
    in_a, in_b = ([port for port in subject.ports if port.memory == memory] for subject in pair.subjects)
    return _paired(in_a, in_b, lambda a, b: (a == b, a.per_query == b.per_query, a.per_sample == b.per_sample))


def _paired(in_a: Sequence[T], in_b: Sequence[T], likeness: Callable[[T, T], tuple[bool, ...]]) -> list[tuple[T, T]]:
    """Each of either list with the most alike of the other."""
    if not (in_a and in_b):
        return []
    pairs = [(a, max(in_b, key=lambda b: likeness(a, b))) for a in in_a]
    pairs += [(max(in_a, key=lambda a: likeness(a, b)), b) for b in in_b]
    return list(dict.fromkeys(pairs))
