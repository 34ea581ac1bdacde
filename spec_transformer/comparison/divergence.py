"""Finding the first part, in each target, at which the two diverge."""

from contextlib import suppress

import torch
from torch import Tensor

from ..checks import REGISTRY
from ..data.case import Case
from ..data.comparison import SIDES
from ..diagnose.locate import locate
from ..primitives.probing import precise
from ..primitives.sites import sites
from ..primitives.tolerance import gap
from ..primitives.trace import Node, Trace, record
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Refused, Subject
from ..subject.inputs import spread
from ..subject.modules import owner
from .pair import Pair
from .ways import Way

Parts = tuple[str, str]  # module paths in A and in B; an empty one is the whole target


def in_forward(pair: Pair, case: Case, way: Way, violation: Violation) -> Parts:
    """The first operation of each whose result is found nowhere in the other, nor leads to one that is.

    Results are matched by their sorted values, so the two need share no names, layouts or structure.
    """
    both, rows = way.inputs(pair, case)
    try:
        with pair.scaled(way.level):
            subjects = [precise(subject) for subject in pair.subjects]
            both = [inputs.map(subject.place) for subject, inputs in zip(subjects, both, strict=True)]
            a, b = (subject(inputs) for subject, inputs in zip(subjects, both, strict=True))
            traces = [record(subject, inputs) for subject, inputs in zip(subjects, both, strict=True)]
    except Refused:
        return "", ""
    real = spread(rows, a)
    apart = (gap(a, b).where(real, 0).norm() / a.where(real, 0).norm()).item() if a.shape == b.shape else 1.0
    near = (torch.finfo(a.dtype).eps * (apart if apart < 1e-2 else 1e-2)) ** 0.5  # between rounding and the divergence
    prints = [_fingerprints(trace) for trace in traces]
    found = [_first_alone(traces[side], prints[side], prints[1 - side], near) for side in (0, 1)]
    one, other = (_holder(*each) for each in zip(subjects, traces, found, strict=True))
    return one, other


def _fingerprints(trace: Trace) -> dict[Node, Tensor]:
    """Scores and attention weights are left out: they can be near equal for unlike queries."""
    scores = {node for site in sites(trace) for node in (site.scores.node, *site.path)}
    nodes = [node for node in trace.nodes if node.sources and node.value.is_floating_point() and node not in scores]
    values = {node: node.value.flatten().double().sort().values for node in nodes if node.value.numel() > 1}
    return {node: value for node, value in values.items() if value[0] < value[-1] and node.value.size(-1) > 1}


def _first_alone(trace: Trace, own: dict[Node, Tensor], other: dict[Node, Tensor], near: float) -> Node | None:
    settled = 0
    for node, value in reversed(own.items()):
        twins = (twin for twin in other.values() if len(twin) == len(value))
        if not node.bit & settled and any(torch.dist(twin, value) <= near * value.norm() for twin in twins):
            settled |= node.ancestors
    needed = trace.returned[0].ancestors if trace.returned else 0
    return next(
        (node for node in trace.among(needed & ~settled) if node.sources and node.value.is_floating_point()), None
    )


def _holder(subject: Subject, trace: Trace, node: Node | None) -> str:
    path = next((span.path for span in trace.spans if node and node in span), "")
    return _blamed(subject, path, bool(node and node.product))


def _blamed(subject: Subject, path: str, projects: bool) -> str:
    """A plain projection has the other's weights, so what differs is how its parent uses it."""
    module = subject.modules.get(path)
    plain = projects and module is not None and not module._modules and len(module._parameters) <= 2
    return owner(subject.modules, path.rpartition(".")[0]) if plain else path


def of_weights(pair: Pair, case: Case, way: Way, violation: Violation) -> Parts:
    """The owners of the weight nearest to the output whose gradients differ."""
    if violation.context is None:
        return "", ""
    one, other = (
        _blamed(subject, piece.name.rpartition(".")[0], piece.sort in ("matrix", "bias"))
        for subject, (piece, *_) in zip(pair.subjects, violation.context, strict=True)
    )
    violation.cause = "The gradients of all weights nearer to the output agree."
    return one, other


def in_cache(pair: Pair, case: Case, way: Way, violation: Violation) -> Parts:
    """Where a target's decoding leaves its own full pass."""
    parts, check = ["", ""], REGISTRY["cache.matches-full"][0]
    for side, subject in enumerate(pair.subjects):
        with suppress(Refused, Inapplicable, Untestable):
            if subject.cache and (own := check.violation(subject, case)):
                parts[side] = locate(check, subject, case, own)
                violation.cause = f"The cache of {SIDES[side]} does not give its own full pass."
    return parts[0], parts[1]
