"""The residual stream of a trace: where sublayers branch off it and are added back."""

import itertools
from dataclasses import dataclass

from ..data.names import says
from .graph import Node, Span, Trace, bits
from .norms import norms_in
from .products import mixers

MOST_PROJECTIONS = 2  # behind an attention and within its branch; more mean that the feed-forward lies there too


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
    if "merges" not in trace.memo:
        trace.memo["merges"] = _find_merges(trace)
    return trace.memo["merges"]


def _find_merges(trace: Trace) -> list[Merge]:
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
    return {norm.end for norm in norms_in(trace)}


def fewest_products(trace: Trace, start: Node, end: Node) -> int:
    """How many projections lie on the most direct path from `start` to `end`."""
    counts = {start: 0}
    for node in trace.between(start, end):
        counts[node] = min((counts[parent] for parent in node.parents if parent in counts), default=0) + node.product
    return counts.get(end, 0)


def feed_forwards(trace: Trace, found: list[Merge]) -> list[Merge]:
    """The merges whose branch has two products in a row and no attention."""
    attention = bits(position_mixers(trace))
    return [
        merge
        for merge in found
        if not bits(merge.inner) & attention
        and any(first.feeds(second) for first, second in itertools.combinations(merge.products, 2))
    ]


def position_mixers(trace: Trace) -> list[Node]:
    """The products of two activations, less those that only weigh a token's experts.

    In the latter, the operands differ in rank, or one of them holds weights that the router has picked.
    """
    found = []
    for node in mixers(trace):
        left, right = node.parents[-2:]
        weighs_experts = node.name == "einsum" and abs(left.value.ndim - right.value.ndim) > 0 and _after_router(node)
        unequal = node.name == "einsum" and abs(left.value.ndim - right.value.ndim) > 1
        if node.value.ndim > 2 and not (unequal or weighs_experts):
            found.append(node)
    return found


def _after_router(product: Node) -> bool:
    return any(operand.does("lookup") and operand.parents[0].redo is None for operand in product.parents)


def layers_around(trace: Trace, node: Node) -> list[Span]:
    """The calls around the node, innermost first, that keep their input's shape and are layers.

    A layer is an entry of a stack, or is called one, or holds an attention and a feed-forward.
    """
    around = (span for span in trace.spans if span.path and node in span and span.keeps_shape)
    return [span for span in around if span.stacked or says("layer", span.type_name) or holds_layer(trace, span)]


def holds_layer(trace: Trace, span: Span) -> bool:
    """Whether the call runs an attention, and then a feed-forward on the same stream."""
    key = f"layer {span.path} {span.start}"
    if key not in trace.memo:
        attention = [node for node in position_mixers(trace) if node in span]
        trace.memo[key] = bool(attention) and _feeds_forward(trace, span, attention[-1])
    return trace.memo[key]


def _feeds_forward(trace: Trace, span: Span, attention: Node) -> bool:
    later = [merge for merge in feed_forwards(trace, merges(trace)) if merge.total in span]
    if any(attention.feeds(merge.branch) and merge.total.shape == span.returned[0].shape for merge in later):
        return True
    return fewest_products(trace, attention, span.returned[0]) > MOST_PROJECTIONS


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
