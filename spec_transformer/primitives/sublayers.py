"""The norms and feed-forwards inside a target, each as a Subject at the shape with which its parent calls it."""

from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from ..data.names import says
from ..subject import Subject
from ..subject.modules import attributes, last_step
from ..subject.parts import standalone
from .graph import Node, Replayed, Span, Trace
from .probing import fullest_trace, precise, traced
from .products import mixers
from .stream import Merge, feed_forwards, is_norm, merges


def norms(subject: Subject) -> list[Subject]:
    """The target if it is a norm, or else one of each sort of norm in it."""
    return subject.once("norms", lambda: _norms(precise(subject)))


def norm_modules(subject: Subject) -> list[Subject]:
    """Without the calls of torch's own functions, whose formula is not in question."""
    return [norm for norm in norms(subject) if not isinstance(norm.obj, Replayed)]


def _norms(subject: Subject) -> list[Subject]:
    if subject.kind == "norm":
        return [subject]
    trace = fullest_trace(subject) if subject.kind != "position" else None
    if trace is None:
        return []
    spans = list(filter(is_norm, trace.spans))
    parts: dict[object, Subject] = {}
    for span in spans:
        if len(span.given) == 1 and span.given[0].sources and not _over_space(subject, span.module):
            part = standalone(subject, span.path, "norm", span.module, span.given[0].value)
            parts.setdefault(_sort_of(span), replace(part, pristine=span.module))
    for node in trace.nodes:
        if node.does("stream_norm") and node.sources and not any(node in span for span in spans):
            given = node.parents[0]
            part = standalone(subject, node.module, "norm", Replayed(trace, (given,), node), given.value)
            parts.setdefault(node.where, part)
    return list(parts.values())


def _over_space(subject: Subject, module: nn.Module) -> bool:
    """Vision and audio models rightly normalise their feature maps over all positions."""
    spatial = subject.profile.value("input") == "image" or subject.convention.layout.axes.startswith("BD")
    return spatial and isinstance(module, nn.GroupNorm | nn.BatchNorm2d | nn.InstanceNorm2d)


def _sort_of(span: Span) -> tuple[object, ...]:
    """Norms that agree in this differ only in their weights."""
    settings = [item for item in attributes(span.module).items() if isinstance(item[1], int | float | str)]
    trained = [weight.requires_grad for weight in span.module.parameters()]
    return type(span.module), span.given[0].shape, *settings, *trained


def ffns(subject: Subject) -> list[Subject]:
    """Each feed-forward, whether it is a module or a few lines of its layer."""
    return subject.once("ffns", lambda: list(_ffns(subject, core=False)))


def ffn_cores(subject: Subject) -> list[Subject]:
    """Each from its first products to its last, without any norm or skip around it."""
    return subject.once("ffn cores", lambda: list(_ffns(subject, core=True)))


def _ffns(subject: Subject, core: bool) -> Iterator[Subject]:
    trace = traced(subject, cross=True)
    if trace is None:
        return
    named = _named_ffns(trace)
    for span in named:
        if _routes(trace.within(span)):  # a replay would keep the recorded choice of experts
            yield standalone(precise(subject), span.path, "layer", span.module, span.given[0].value)
        else:
            yield from _stretch(subject, trace, span.path, span.given[0], span.returned[0], trace.within(span), core)
    for merge in _inline_ffns(trace):
        first = merge.products[0]
        if not any(first in span for span in named):
            yield from _stretch(subject, trace, first.module, merge.fork, merge.branch, list(merge.inner), core)


def _stretch(
    subject: Subject, trace: Trace, path: str, start: Node, end: Node, nodes: list[Node], core: bool
) -> Iterator[Subject]:
    products = [node for node in nodes if node.product and node.sources and node.feeds(end)]
    if not products:
        return
    starts = [start]
    entries = [node.live[0] for node in products if not any(other.feeds(node.live[0]) for other in products)]
    one_shape = len({entry.shape for entry in entries}) == 1
    if core and one_shape and products[-1].value.numel() == entries[0].value.numel():
        starts, end = entries, products[-1]
    yield standalone(subject, path, "layer", Replayed(trace, tuple(starts), end), starts[0].value)


def _routes(nodes: list[Node] | tuple[Node, ...]) -> bool:
    return any(node.does("routing") for node in nodes)


def _named_ffns(trace: Trace) -> list[Span]:
    """The outermost modules that are called a feed-forward and map one tensor to its like."""

    def is_ffn(span: Span) -> bool:
        named = says("feed_forward", last_step(span.path), span.type_name) and not says("convolution", span.type_name)
        maps = span.keeps_shape and len(span.given) == 1
        return bool(span.path) and named and maps and any(node.product for node in trace.within(span))

    def holds(outer: Span, inner: Span) -> bool:
        return outer.start <= inner.start and inner.stop <= outer.stop and len(outer.path) < len(inner.path)

    spans = list(filter(is_ffn, trace.spans))
    return [span for span in spans if not any(holds(other, span) for other in spans)]


def _inline_ffns(trace: Trace) -> Iterator[Merge]:
    """Branches of two products that no one module of another purpose, such as a recurrence, holds."""
    attention = mixers(trace)
    modules = [span for span in trace.spans if type(span.module) is not nn.Sequential]
    for merge in feed_forwards(trace, merges(trace)):
        own = {merge.fork, *merge.inner}
        self_contained = all(own.issuperset(node.live) for node in merge.inner)
        home = next((span for span in modules if all(node in span for node in merge.products)), None)
        in_a_layer = home is None or any(node in home for node in attention)
        if self_contained and in_a_layer and not _routes(merge.inner):
            yield merge
