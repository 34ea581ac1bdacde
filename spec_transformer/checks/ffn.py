"""ffn: the feed-forward sublayer, whether it is a module or a few lines of its layer."""

from functools import partial

import torch

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same, expect_unlike
from ..primitives.dependence import influence, positions
from ..primitives.probing import precise, traced
from ..primitives.sites import mixers
from ..primitives.stream import Merge, feed_forwards, merges
from ..primitives.trace import Node, Replayed, Span, Trace
from ..primitives.violation import because
from ..subject import Subject
from ..subject.modules import type_name
from ..subject.parts import standalone
from .draws import generator
from .needs import LAYERED
from .registry import Need, check, require

_ROUTING = frozenset(["topk", "nonzero", "argmax", "argsort", "sort", "one_hot", "bincount"])


def _named(trace: Trace) -> list[Span]:
    """The outermost modules that are called a feed-forward and map one tensor to its like."""
    spans = [
        s
        for s in trace.spans
        if s.keeps_shape and len(s.given) == 1 and says("feed_forward", s.path.rpartition(".")[2], type_name(s.module))
    ]
    spans = [s for s in spans if not says("convolution", type_name(s.module))]
    spans = [s for s in spans if s.path and any(node.product for node in trace.nodes[s.start : s.stop])]
    return [
        s
        for s in spans
        if not any(
            other is not s and other.start <= s.start and s.stop <= other.stop and len(other.path) < len(s.path)
            for other in spans
        )
    ]


def _inline(trace: Trace) -> list[Merge]:
    """Branches of two products that no one module of another purpose, such as a recurrence, holds."""
    attending = mixers(trace)
    found = []
    for merge in feed_forwards(trace, merges(trace)):
        if any(fed is not merge.fork and fed not in merge.inner for node in merge.inner for fed in node.live):
            continue
        home = next(
            (
                s
                for s in trace.spans
                if all(node in s for node in merge.products) and type(s.module) is not torch.nn.Sequential
            ),
            None,
        )
        if (home is None or any(node in home for node in attending)) and not any(
            node.name in _ROUTING for node in merge.inner
        ):
            found.append(merge)
    return found


def _parts(subject: Subject, core: bool) -> list[Subject]:
    """With `core`, only the stretch from the first products to the last, without any norm or skip around it."""
    trace = traced(subject, True)
    if trace is None:
        return []
    parts = []
    named = _named(trace)
    stretches: list[tuple[Span | None, Node, Node, list[Node]]]
    stretches = [(span, span.given[0], span.returned[0], trace.nodes[span.start : span.stop]) for span in named]
    stretches += [
        (None, m.fork, m.branch, list(m.inner))
        for m in _inline(trace)
        if not any(m.products[0] in span for span in named)
    ]
    for span, start, end, nodes in stretches:
        products = [node for node in nodes if node.product and node.sources and node.bit & end.ancestors]
        path = span.path if span else products[0].module
        entries = [
            node.live[0] for node in products if not any(other.bit & node.live[0].ancestors for other in products)
        ]
        if span and any(node.name in _ROUTING for node in nodes):
            parts.append(standalone(precise(subject), path, "layer", span.module, start.value))
        elif (
            core
            and entries
            and len({entry.value.shape for entry in entries}) == 1
            and products[-1].value.numel() == entries[0].value.numel()
        ):
            parts.append(
                standalone(subject, path, "layer", Replayed(trace, tuple(entries), products[-1]), entries[0].value)
            )
        elif products:
            parts.append(standalone(subject, path, "layer", Replayed(trace, (start,), end), start.value))
    return parts


def sublayers(subject: Subject, core: bool = False) -> list[Subject]:
    return subject.once(("ffn", core), lambda: _parts(subject, core))


HAS_FFN = Need("it has no feed-forward sublayer", sublayers)


@check("ffn.position-wise", LAYERED, HAS_FFN, on=sublayers, most=1)
def position_wise(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no neighbour")
    inputs = subject.draw(case)
    one = (positions(inputs) == case.split) & (torch.arange(case.batch) == 0)[:, None]
    moved = influence(subject, inputs, one, f"changing position {case.split} of the feed-forward's input")
    with because("The feed-forward mixes positions or samples."):
        moved.expect_still(~one)
    moved.expect_moved(one)
    order = torch.randperm(case.length, generator=generator(case))
    shuffled = subject(inputs.reordered(order))
    expect_same(subject, inputs, shuffled, moved.before[:, order], "shuffling the feed-forward's input changed {place}")


@check("ffn.nonlinear", LAYERED, HAS_FFN, on=partial(sublayers, core=True), most=1)
def nonlinear(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    mean = (subject(inputs) + subject(inputs.map(torch.neg))) / 2
    at_zero = subject(inputs.map(torch.zeros_like))
    doubled = (subject(inputs.map(lambda t: 2 * t)) + at_zero) / 2
    seen = "The feed-forward's output at the midpoint of two inputs is the midpoint of their outputs."
    cause = "No activation lies between its projections, so they are one linear map."
    expect_unlike(subject, inputs, torch.cat([mean, doubled]), torch.cat([at_zero, subject(inputs)]), seen, cause)
