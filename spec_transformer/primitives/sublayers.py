"""The norms and feed-forwards inside a target, each as a Subject at the shape with which its parent calls it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torch import nn

from ..data.names import says
from ..subject import Subject
from ..subject.modules import attributes, last_step
from ..subject.parts import standalone
from .graph import Node, Replayed, Span, Trace
from .norms import Norm, is_called_a_norm, norms_in, statistic_axes
from .probing import added_tokens, fullest_trace, precise, sites_in, traced
from .products import mixers
from .stream import Merge, feed_forwards, fewest_products, layers_around, merges, position_mixers


def norms(subject: Subject) -> list[Subject]:
    """The target if it is a norm, or else one of each sort of norm in it."""
    return subject.once("norms", lambda: _norms(precise(subject)))


def norm_modules(subject: Subject) -> list[Subject]:
    """The norms that are modules, and so may hold a gain and a shift."""
    return [norm for norm in norms(subject) if not isinstance(norm.obj, Replayed)]


def norms_with_formula(subject: Subject) -> list[Subject]:
    """The modules, and the inline arithmetic that holds no weight. torch's own functions are not in question."""
    usual = [norm for norm in norms(subject) if subject.stated_of(norm.path, "norm") != "other"]
    return [norm for norm in usual if not isinstance(norm.obj, Replayed) or _is_plain_arithmetic(norm.obj)]


def _is_plain_arithmetic(norm: Replayed) -> bool:
    steps = norm.trace.between(norm.starts[0], norm.end)
    return not (norm.end.does("norm") or any(constant.learned for node in steps for constant in node.constants))


def _norms(subject: Subject) -> list[Subject]:
    if subject.kind == "norm":
        return [subject]
    trace = fullest_trace(subject) if subject.kind != "position" else None
    if trace is None:
        return []
    parts: dict[object, Subject] = {}
    for norm in norms_in(trace):
        span = norm.span
        sort = _sort_of(span) if span else norm.end.where
        if sort in parts or not _normalises_features(subject, trace, norm):
            continue
        path, function = (
            (span.path, span.module) if span else (norm.end.module, Replayed(trace, (norm.start,), norm.end))
        )
        part = standalone(subject, path, "norm", function, norm.start.value, _feature_axis(subject, trace, norm))
        parts[sort] = replace(part, pristine=span.module) if span else part
    return list(parts.values())


def _normalises_features(subject: Subject, trace: Trace, norm: Norm) -> bool:
    """Whether it is meant to be a Transformer's norm, which treats each position alone.

    Feature maps and the results of convolutions are rightly normalised over all positions, as is a forecaster's input.
    """
    span = norm.span
    if not norm.start.sources or (span and len(span.given) > 1):
        return False
    spatial = subject.profile.value("input") == "image" or subject.convention.layout.axes.startswith("BD")
    if span and is_called_a_norm(span):
        convolved = _is_wide_convolution(norm.start)
        over_a_map = isinstance(span.module, nn.GroupNorm | nn.BatchNorm2d | nn.InstanceNorm2d)
        over_time = isinstance(span.module, nn.BatchNorm1d | nn.InstanceNorm1d)
        return not ((spatial and over_a_map) or (convolved and (over_a_map or over_time)))
    if not (span or norm.by_hand):
        return norm.end.does("stream_norm")
    in_a_branch = any(norm.end in merge.inner for merge in merges(trace))
    return in_a_branch or (norm.start.learned and not (spatial and len(statistic_axes(trace, norm)) > 1))


def _feature_axis(subject: Subject, trace: Trace, norm: Norm) -> int:
    """The last axis, unless the statistics run along one other that has the width of a projection, as channels do."""
    shape, probe = norm.start.shape, subject.probe
    widths = {size for node in trace.nodes if node.product for weight in node.constants for size in weight.shape[:2]}
    widths -= {probe.batch, probe.length, probe.memory}
    if not widths.intersection(shape[:-1]):
        return -1
    axes = statistic_axes(trace, norm)
    return axes[0] if len(axes) == 1 and shape[axes[0]] in widths else -1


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
    modules = _ffn_modules(subject, trace)
    for span in modules:
        if _routes(trace.within(span)):  # a replay would keep the recorded choice of experts
            yield standalone(precise(subject), span.path, "layer", span.module, span.given[0].value)
        else:
            yield from _stretch(subject, trace, span.path, span.given[0], span.returned[0], trace.within(span), core)
    for merge in _inline_ffns(subject, trace):
        first = merge.products[0]
        if not any(first in span for span in modules):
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


def _ffn_modules(subject: Subject, trace: Trace) -> list[Span]:
    """The outermost modules that map one tensor to its like with no attention, and are a feed-forward.

    They are called so, or follow their layer's attention and project twice with no step along the sequence.
    """
    attention = [site.mix.node for site in sites_in(subject, trace)]
    most_positions = max(subject.probe.length + sum(added_tokens(subject)), subject.probe.memory)

    def is_ffn(span: Span) -> bool:
        if not (span.path and span.keeps_shape and len(span.given) == 1) or any(node in span for node in attention):
            return False
        if _mixes_by_design(subject, trace.within(span)):
            return False
        if says("feed_forward", last_step(span.path), span.type_name) and not says("convolution", span.type_name):
            return any(node.product for node in trace.within(span))
        per_token = span.given[0].shape[:-1].numel() / subject.probe.batch <= most_positions  # and not per expert
        return per_token and _projects_twice(trace, span) and _follows_attention(trace, span, attention)

    def holds(outer: Span, inner: Span) -> bool:
        return outer.start <= inner.start and inner.stop <= outer.stop and len(outer.path) < len(inner.path)

    spans = list(filter(is_ffn, trace.spans))
    return [span for span in spans if not any(holds(other, span) for other in spans)]


def _projects_twice(trace: Trace, span: Span) -> bool:
    """Whether it has two products in a row and no step along the sequence. A projection with an adapter has not."""
    start, end = span.given[0], span.returned[0]
    nodes = [node for node in trace.between(start, end) if node in span]
    products = [node for node in nodes if node.product]
    in_a_row = any(first.feeds(second) for first, second in itertools.combinations(products, 2))
    if _routes(nodes):
        return in_a_row
    shifts = any(node.does("ordered") and not node.product for node in nodes)
    adapts = fewest_products(trace, start, end) == 1 or _is_low_rank(start, products)
    return in_a_row and not (shifts or adapts or set(nodes) & set(position_mixers(trace)))


def _is_low_rank(start: Node, products: list[Node]) -> bool:
    """An adapter narrows its input, and may do without an activation. A feed-forward widens it."""
    return bool(products) and 2 * products[0].value.numel() < start.value.numel()


def _mixes_by_design(subject: Subject, nodes: Iterable[Node]) -> bool:
    """Whether there is a convolution over several positions, a projection of the positions, or a recurrence."""
    for node in nodes:
        over_positions = node.product and any(subject.probe.length in weight.shape for weight in node.constants)
        position_by_position = node.does("concatenation") and len(node.live) == subject.probe.length
        recurs = node.does("recurrence") and node.value.is_floating_point()  # and does not count an expert's tokens
        if _is_wide_convolution(node) or over_positions or position_by_position or recurs:
            return True
    return False


def _is_wide_convolution(node: Node) -> bool:
    return node.product and node.name.startswith("conv") and node.parents[1].shape[2:].numel() > 1


def _follows_attention(trace: Trace, span: Span, attention: list[Node]) -> bool:
    """Whether it is a sublayer: it works on the stream of a layer whose attention has run."""
    layers = [*layers_around(trace, trace.nodes[span.stop - 1]), trace.spans[-1]]
    layer = next(layer for layer in layers if layer is trace.spans[-1] or layer.start < span.start)
    on_stream = bool(layer.returned) and span.returned[0].shape[-1] == layer.returned[0].shape[-1]
    in_a_branch = any(span.returned[0].passes_to(merge.branch) for merge in merges(trace) if merge.total in layer)
    return (on_stream or in_a_branch) and any(node in layer and node.index < span.start for node in attention)


def _inline_ffns(subject: Subject, trace: Trace) -> Iterator[Merge]:
    """Branches of two products that no one module of another purpose, such as a recurrence, holds."""
    attention = mixers(trace)
    modules = [span for span in trace.spans if type(span.module) is not nn.Sequential]
    for merge in feed_forwards(trace, merges(trace)):
        own = {merge.fork, *merge.inner}
        self_contained = all(own.issuperset(node.live) for node in merge.inner)
        home = next((span for span in modules if all(node in span for node in merge.products)), None)
        in_a_layer = home is None or any(node in home for node in attention)
        other = (
            _routes(merge.inner) or _mixes_by_design(subject, merge.inner) or _is_low_rank(merge.fork, merge.products)
        )
        if self_contained and in_a_layer and not other:
            yield merge
