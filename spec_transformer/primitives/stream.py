"""The residual stream of a trace: where sublayers branch off it and are added back."""

from dataclasses import dataclass

from ..data.names import says
from .sites import NORMALISERS, between, mixers
from .trace import Node, Span, Trace

_SUMS = frozenset(["add", "iadd", "radd", "addcmul", "lerp"])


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
    for total in (node for node in trace.nodes if node.name in _SUMS and len(node.live) > 1):
        for skip, branch in ((total.live[0], total.live[-1]), (total.live[-1], total.live[0])):
            products = [node for node in trace.among(branch.free & ~skip.ancestors) if node.product and node.sources]
            shared = skip.free & sum(node.bit for node in trace.among(_union(products)) if node.sources)
            if shared and skip.value.shape == total.value.shape:
                fork = trace.nodes[shared.bit_length() - 1]
                found.append(Merge(total, skip, branch, fork, tuple(between(trace, fork, branch))))
                break
    return found


def _union(nodes: list[Node]) -> int:
    bits = 0
    for node in nodes:
        bits |= node.ancestors
    return bits


def norm_outputs(trace: Trace) -> set[Node]:
    """The results of norms, called as functions or as modules."""
    spans = [span for span in trace.spans if is_norm(span)]
    outputs = {node for node in trace.nodes if node.name in NORMALISERS and not any(node in span for span in spans)}
    return outputs | {span.returned[0] for span in spans}


def is_norm(span: Span) -> bool:
    """A module called a norm that holds no other module and no matrix, and returns the shape that it is given."""
    module = span.module
    named = "norm" in type(module).__name__.lower() and not module._modules
    return named and span.keeps_shape


def feed_forwards(trace: Trace, found: list[Merge]) -> list[Merge]:
    """The merges whose branch has two products in a row and no attention, and that follow some attention."""
    mixed = sum(node.bit for node in mixers(trace) if node.value.ndim > 2 and _mixes_positions(node))
    return [
        merge
        for merge in found
        if not any(node.bit & mixed for node in merge.inner)
        and any(a.bit & b.ancestors for b in merge.products for a in merge.products if a is not b)
    ]


def _mixes_positions(node: Node) -> bool:
    """A router's weights times its experts' outputs is a product of activations too; its operands differ in rank."""
    return node.name != "einsum" or abs(node.parents[0].value.ndim - node.parents[1].value.ndim) < 2


def layer_around(trace: Trace, node: Node) -> Span | None:
    """The innermost call around the node that keeps its input's shape, and is a layer by name or by being listed."""
    for span in trace.spans:
        named = span.path.rpartition(".")[2].isdigit() or says("layer", type(span.module).__name__)
        if span.path and named and node in span and span.keeps_shape:
            return span
    return None


@dataclass(frozen=True)
class Norms:
    """The norms around one sublayer, within its layer."""

    before: Node | None  # on the branch, ahead of its first product
    carried: Node | None  # on the stream: both the skip and the branch get its result
    after: Node | None  # on the stream, behind the sum


def norms_around(trace: Trace, merge: Merge, found: list[Merge]) -> Norms:
    layer = layer_around(trace, merge.total) or trace.spans[-1]
    norms = sorted((node for node in norm_outputs(trace) if node in layer), key=lambda node: node.index)
    entry = merge.products[0].live[0].free
    earlier = max((other.total.index for other in found if other.total.bit & merge.fork.free), default=-1)
    onward = 0
    for node in (*layer.returned[:1], *(other.skip for other in found)):
        onward |= node.free
    return Norms(
        next((node for node in norms if node.bit & entry and node.index > merge.fork.index), None),
        next((node for node in norms if node.bit & merge.fork.free and node.index > earlier), None),
        next((node for node in norms if node.free & merge.total.bit and node.bit & onward), None),
    )


def placement(trace: Trace) -> str | None:
    """Of the norm of the first sublayer that attends."""
    found, mixed = merges(trace), set(mixers(trace))
    first = next((merge for merge in found if mixed.intersection(merge.inner)), None)
    norms = norms_around(trace, first, found) if first and trace.spans else Norms(None, None, None)
    return "pre-norm" if norms.before else "post-norm" if norms.after else None
