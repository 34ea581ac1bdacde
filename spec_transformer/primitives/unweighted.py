"""Attention whose softmax was forgotten."""

import itertools

from .graph import Node, Trace
from .products import Operand, Product, mixers

# The groups of operations that leave q.k linear in q and in k.
LINEAR = (
    "multiplication",
    "division",
    "addition",
    "subtraction",
    "fill",
    "triangle",
    "dropout",
    "rearrangement",
    "reshape",
    "transposition",
    "concatenation",
    "cast",
)


def without_softmax(trace: Trace) -> list[Node]:
    """The products of plain queries and keys that weigh the values with nothing but a scale or a mask in between."""
    products = [product for node in mixers(trace) if (product := Product.of(node))]

    def plain(start: Node, end: Node) -> bool:
        steps = trace.between(start, end)
        scalings = [node for node in steps if node.does("multiplication", "division")]
        by_a_number = all(len(node.live) == 1 and all(map(_is_number_or_mask, node.constants)) for node in scalings)
        return by_a_number and all(node.does(*LINEAR) for node in steps)

    def projected(operand: Operand) -> bool:
        """A feature map or a norm of the queries and keys would make it a kernel's attention."""
        return not any(node.sources and not node.does(*LINEAR, "product") for node in _since_product(operand.node))

    return [
        scores.node
        for scores, mix in itertools.combinations(products, 2)
        if scores.left.own >= 0 and scores.right.own >= 0 and projected(scores.left) and projected(scores.right)
        if scores.node.passes_to(mix.left.node) and plain(scores.node, mix.left.node)
    ]


def _is_number_or_mask(factor: Node) -> bool:
    return factor.value.numel() == 1 or bool(((factor.value == 0) | (factor.value == 1)).all())


def _since_product(operand: Node) -> list[Node]:
    """The operations that lead to it from the last product, or from the inputs."""
    found = [operand]
    for node in found:
        found += [] if node.product else [parent for parent in node.live if parent not in found]
    return [node for node in found if node.redo]
