"""The residual stream of a trace: where sublayers branch off it and are added back."""

import itertools
from dataclasses import dataclass

from ..data.names import says
from ..subject.modules import is_named_norm
from .graph import Node, Span, Trace, bits
from .products import mixers


@dataclass(frozen=True)
class Merge:
    """total = skip + branch, where both come from `fork`: the skip through no product, the branch through some."""

    total: Node
    skip: Node
    branch: Node
    fork: Node
    inner: tuple[Node, ...]  # the branch's operations

    @property
    def products(self) -> list[Node]:
        return [node for node in self.inner if node.product]


def merges(trace: Trace) -> list[Merge]:
    found = []
    for total in trace.nodes:
        if total.does("addition", "weighted_addition") and len(total.live) > 1:
            first, last = total.live[0], total.live[-1]
            if merge := _merge(trace, total, first, last) or _merge(trace, total, last, first):
                found.append(merge)
    return found


def _merge(trace: Trace, total: Node, skip: Node, branch: Node) -> Merge | None:
    """The fork is the last activation that passes to the skip and also feeds a product of the branch."""
    if skip.shape != total.shape:
        return None
    products = [node for node in trace.among(branch.free & ~skip.ancestors) if node.product and node.sources]
    for fork in reversed(trace.among(skip.free) if products else []):
        if fork.sources and any(map(fork.feeds, products)):
            return Merge(total, skip, branch, fork, tuple(trace.between(fork, branch)))
    return None


def norm_outputs(trace: Trace) -> set[Node]:
    """The results of norms, called as functions or as modules."""
    spans = list(filter(is_norm, trace.spans))
    inline = {node for node in trace.nodes if node.does("norm") and not any(node in span for span in spans)}
    return inline | {span.returned[0] for span in spans}


def is_norm(span: Span) -> bool:
    """A module called a norm that holds no other module, and returns the shape that it is given."""
    return is_named_norm(span.module) and not span.module._modules and span.keeps_shape


def feed_forwards(trace: Trace, found: list[Merge]) -> list[Merge]:
    """The merges whose branch has two products in a row and no attention."""
    attention = bits(filter(_mixes_positions, mixers(trace)))
    return [
        merge
        for merge in found
        if not bits(merge.inner) & attention
        and any(first.feeds(second) for first, second in itertools.combinations(merge.products, 2))
    ]


def _mixes_positions(node: Node) -> bool:
    """A router's weights times its experts' outputs is a product of activations too; its operands differ in rank."""
    routes = node.name == "einsum" and abs(node.parents[0].value.ndim - node.parents[1].value.ndim) > 1
    return node.value.ndim > 2 and not routes


def layers_around(trace: Trace, node: Node) -> list[Span]:
    """The calls around the node, innermost first, that keep their input's shape and are layers by name or by place."""
    around = (span for span in trace.spans if span.path and node in span and span.keeps_shape)
    return [span for span in around if span.stacked or says("layer", span.type_name)]


def layer_around(trace: Trace, node: Node) -> Span | None:
    return next(iter(layers_around(trace, node)), None)


@dataclass(frozen=True)
class Norms:
    """The norms around one sublayer, within its layer."""

    before: Node | None  # on the branch, ahead of its first product
    carried: Node | None  # on the stream: both the skip and the branch get its result
    after: Node | None  # on the stream, behind the sum


def norms_around(trace: Trace, merge: Merge, found: list[Merge]) -> Norms:
    layer = layer_around(trace, merge.total) or trace.spans[-1]
    norms = sorted((node for node in norm_outputs(trace) if node in layer), key=lambda node: node.index)
    entry = merge.products[0].live[0]
    last_sum = max((other.total.index for other in found if other.total.passes_to(merge.fork)), default=-1)
    onward = [*layer.returned[:1], *(other.skip for other in found)]
    return Norms(
        before=next((norm for norm in norms if norm.passes_to(entry) and norm.index > merge.fork.index), None),
        carried=next((norm for norm in norms if norm.passes_to(merge.fork) and norm.index > last_sum), None),
        after=next((norm for norm in norms if merge.total.passes_to(norm) and any(map(norm.passes_to, onward))), None),
    )


def placement(trace: Trace) -> str | None:
    """Of the norm of the first sublayer that attends."""
    found, attention = merges(trace), set(mixers(trace))
    first = next((merge for merge in found if attention.intersection(merge.inner)), None)
    if first is None or not trace.spans:
        return None
    norms = norms_around(trace, first, found)
    if norms.before:
        return "pre-norm"
    return "post-norm" if norms.after else None
