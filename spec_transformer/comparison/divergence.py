"""Finding the first part, in each target, at which the two diverge."""

from contextlib import suppress
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from ..checks import REGISTRY
from ..data.case import Case
from ..data.comparison import SIDES
from ..diagnose.failure import Failure
from ..diagnose.locate import locate
from ..primitives.graph import Node, Trace
from ..primitives.probing import precise
from ..primitives.sites import sites
from ..primitives.tolerance import gap, widened
from ..primitives.trace import record
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Refused, Subject
from ..subject.inputs import spread
from ..subject.modules import owner
from .pair import Group, Pair
from .ways import Way

Fingerprints = dict[Node, Tensor]  # the sorted values of each operation's result
PLAINLY_APART = 1e-2  # a relative distance; a larger divergence is searched for as if it were this one


class Divergence(NamedTuple):
    """Module paths in A and in B. An empty one is the whole target."""

    part_a: str = ""
    part_b: str = ""
    cause: str = ""


@dataclass(eq=False, kw_only=True)
class GradientsDiffer(Violation):
    group: Group  # of the weights whose gradients differ, the nearest to the output


def in_forward(pair: Pair, case: Case, way: Way, violation: Violation) -> Divergence:
    """The first operation of each whose result is found nowhere in the other, nor leads to one that is.

    Results are matched by their sorted values, so the two need share no names, layouts or structure.
    """
    both, rows = way.inputs(pair, case)
    try:
        with pair.scaled(way.level):
            a, b = (precise(subject) for subject in pair.subjects)
            inputs_a, inputs_b = both[0].map(a.place), both[1].map(b.place)
            near = _nearness(a(inputs_a), b(inputs_b), rows)
            trace_a, trace_b = record(a, inputs_a), record(b, inputs_b)
    except Refused:
        return Divergence()
    prints_a, prints_b = _fingerprints(trace_a), _fingerprints(trace_b)
    return Divergence(
        _part_holding(_first_unmatched(trace_a, prints_a, prints_b, near), a, trace_a),
        _part_holding(_first_unmatched(trace_b, prints_b, prints_a, near), b, trace_b),
    )


def in_backward(pair: Pair, case: Case, way: Way, violation: Violation) -> Divergence:
    """The owners of the weight nearest to the output whose gradients differ."""
    if not isinstance(violation, GradientsDiffer):
        return Divergence()
    parts = []
    for subject, (piece, *_) in zip(pair.subjects, violation.group, strict=True):
        parts.append(_blamed(subject, _parent(piece.name), projects=piece.kind in ("matrix", "bias")))
    return Divergence(parts[0], parts[1], cause="The gradients of all weights nearer to the output agree.")


def in_cache(pair: Pair, case: Case, way: Way, violation: Violation) -> Divergence:
    """Where a target's decoding leaves its own full pass."""
    check = REGISTRY["cache.matches-full"][0]
    parts = ["", ""]
    cause = ""
    for side, subject in enumerate(pair.subjects):
        with suppress(Refused, Inapplicable, Untestable):
            if subject.cache and (own := check.violation(subject, case)):
                parts[side] = locate(Failure(check, subject, case, own))
                cause = f"The cache of {SIDES[side]} does not give its own full pass."
    return Divergence(parts[0], parts[1], cause)


def _nearness(out_a: Tensor, out_b: Tensor, rows: Tensor) -> float:
    """The relative distance below which two results are the same: midway between rounding and the divergence."""
    apart = PLAINLY_APART
    if out_a.shape == out_b.shape:
        out_a, out_b = out_a.cpu(), out_b.cpu()
        real = spread(rows, out_a)
        distance = gap(out_a, out_b).where(real, 0).norm() / out_a.where(real, 0).norm()
        apart = min(apart, distance.item())  # which NaN leaves as it is
    return sqrt(torch.finfo(out_a.dtype).eps * apart)


def _fingerprints(trace: Trace) -> Fingerprints:
    """Results that could agree by chance are left out: scores, attention weights, statistics and constants."""
    scores = {node for site in sites(trace) for node in (site.scores.node, *site.path)}
    prints = {}
    for node in trace.nodes:
        if _is_activation(node) and node not in scores and node.value.numel() > 1 and node.value.size(-1) > 1:
            ordered = widened(node.value).flatten().sort().values
            if ordered[0] < ordered[-1]:
                prints[node] = ordered
    return prints


def _is_activation(node: Node) -> bool:
    return bool(node.sources) and node.value.is_floating_point()


def _first_unmatched(trace: Trace, own: Fingerprints, other: Fingerprints, near: float) -> Node | None:
    """A result that the other target has too clears everything that led to it."""
    cleared = 0
    for node, values in reversed(own.items()):
        twins = (twin for twin in other.values() if len(twin) == len(values))
        if not node.bit & cleared and any(torch.dist(twin, values) <= near * values.norm() for twin in twins):
            cleared |= node.ancestors
    needed = trace.returned[0].ancestors if trace.returned else 0
    return next(filter(_is_activation, trace.among(needed & ~cleared)), None)


def _part_holding(node: Node | None, subject: Subject, trace: Trace) -> str:
    if node is None:
        return ""
    innermost = next((span.path for span in trace.spans if node in span), "")
    return _blamed(subject, innermost, projects=node.product)


def _blamed(subject: Subject, path: str, projects: bool) -> str:
    """A plain projection has the other's weights, so what differs is how its parent uses it."""
    module = subject.modules.get(path)
    is_plain = module is not None and not list(module.children()) and len(list(module.parameters())) <= 2
    return owner(subject.modules, _parent(path)) if projects and is_plain else path


def _parent(path: str) -> str:
    return path.rpartition(".")[0]
