"""Attention sites: the places in a trace where scores become weights and weights meet values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from ..data.names import says
from .trace import Node, Trace
from .violation import Violation

NORMALISERS = frozenset(["layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm", "normalize"])
_RESTYLING = frozenset(
    [
        "getitem",
        "view",
        "reshape",
        "unsqueeze",
        "expand",
        "repeat",
        "to",
        "bool",
        "float",
        "clone",
        "invert",
        "logical_not",
    ]
)
_EXPONENTIALS = frozenset(["softmax", "exp", "exp2"])


@dataclass(frozen=True)
class Product:
    """A product of two tensors over one axis, with each operand's axes by label, as in einsum."""

    node: Node
    left: Node
    right: Node
    labels: tuple[str, str, str]

    @classmethod
    def of(cls, node: Node) -> "Product | None":
        operands = node.parents[-2:]
        if not node.product or not all(operand.sources for operand in operands):
            return None
        ranks = [operands[0].value.ndim, operands[1].value.ndim, node.value.ndim]
        if node.name == "einsum" and len(node.parents) == 2 and "->" in str(node.args[0]):
            terms = node.args[0].replace(" ", "").replace("->", ",").split(",")
        elif node.name in ("matmul", "mm", "bmm") and min(ranks) >= 2:
            terms = ["...ik", "...kj", "...ij"]
        else:
            return None
        left, right, out = (
            term.replace("...", "0123456789"[10 - (rank - len(term) + 3) :])
            for term, rank in zip(terms, ranks, strict=True)
        )
        return cls(node, operands[0], operands[1], (left, right, out))

    def side(self, operand: Node) -> int:
        return 0 if operand is self.left else 1

    def summed(self, side: int) -> int:
        """The axis of an operand that is summed over."""
        return max((i for i, label in enumerate(self.labels[side]) if label not in self.labels[2]), default=-1)

    def own(self, side: int) -> int:
        """The last axis that only this operand brings to the result: its positions."""
        mine, other, out = self.labels[side], self.labels[1 - side], self.labels[2]
        return max((i for i, label in enumerate(mine) if label in out and label not in other), default=-1)

    def in_result(self, side: int) -> int:
        return self.labels[2].index(self.labels[side][self.own(side)])


@dataclass(frozen=True)
class Site:
    trace: Trace
    scores: Product  # queries by keys
    softmax: Node  # or the exp of a hand-written one
    mix: Product  # weights by values
    weights: Node

    @property
    def values(self) -> Node:
        return self.mix.right if self.weights is self.mix.left else self.mix.left

    @cached_property
    def query_side(self) -> int:
        """The queries are the first operand, unless the weights are summed over that one's positions."""
        aligned = self.weights.value.shape == self.scores.node.value.shape and not self.reordered
        one_sequence = self.scores.left.sources == self.scores.right.sources
        return int(aligned and not one_sequence and self.key_axis == self.scores.in_result(0))

    @property
    def queries(self) -> Node:
        return (self.scores.left, self.scores.right)[self.query_side]

    @property
    def keys(self) -> Node:
        return (self.scores.right, self.scores.left)[self.query_side]

    @property
    def key_axis(self) -> int:
        """Of the weights."""
        return self.mix.summed(self.mix.side(self.weights))

    @property
    def head_width(self) -> int:
        return self.scores.left.value.size(self.scores.summed(0))

    @property
    def cross(self) -> bool:
        return "x" in self.queries.sources and "x" not in self.keys.sources

    @cached_property
    def path(self) -> list[Node]:
        """The operations from the scores to the weights."""
        return between(self.trace, self.scores.node, self.weights)

    @property
    def reordered(self) -> bool:
        return any(node.name in ("transpose", "permute", "mT", "T", "t", "movedim", "swapaxes") for node in self.path)

    @cached_property
    def logits(self) -> Node:
        """The scores as the softmax gets them, before any maximum is subtracted or sink appended."""
        node = self.softmax.parents[0]
        while node.name in ("sub", "isub", "cat", "to", "float") and node is not self.scores.node:
            carriers = [parent for parent in node.parents if parent.free & self.scores.node.bit]
            if not carriers or (node.name in ("sub", "isub") and len(carriers) < 2):
                break
            node = carriers[0]
        return node

    @property
    def log_base(self) -> float:
        return math.log(2) if self.softmax.name == "exp2" else 1.0

    @property
    def deferred(self) -> bool:
        """Whether the division by the sum comes after the values, as in an online softmax."""
        later = between(self.trace, self.softmax, self.weights)
        unnormalised = self.softmax.name != "softmax" and not any("div" in n.name or len(n.live) > 1 for n in later)
        return unnormalised and not any(node.name in ("log_softmax", "logsumexp") for node in self.path)

    @property
    def sink(self) -> bool:
        """Whether the softmax has columns that meet no value."""
        return self.softmax.value.numel() > self.weights.value.numel()

    @property
    def reweighted(self) -> bool:
        """Whether learned numbers or other activations act on the weights after the softmax."""
        after = between(self.trace, self.softmax, self.weights)
        return any(
            p.learned and p.value.is_floating_point() and not p.ancestors & self.scores.node.bit
            for n in after
            for p in n.parents
        )

    def origin(self, operand: Node) -> list[Node]:
        """The projections or norms whose results become this operand, or the inputs themselves."""
        norms = [span for span in self.trace.spans if "norm" in type(span.module).__name__.lower()]
        normed = {node for span in norms for node in span.returned}
        found: set[Node] = set()
        todo, seen = [operand], {operand}
        while todo:
            node = todo.pop()
            if node.product or node.name in NORMALISERS or node in normed or not node.live or node.name == "embedding":
                found.add(node)
            else:
                todo += [parent for parent in node.live if parent not in seen]
                seen.update(node.live)
        return sorted(found, key=lambda node: node.index)

    def displaced(self, operand: Node) -> bool:
        """Whether a convolution or a router moves tokens, on purpose, between their projection and this operand."""
        origins = self.origin(operand)
        steps = [node for start in origins for node in between(self.trace, start, operand)]
        steps += origins if len(origins) > 1 else []  # a lone convolution is the projection itself
        spans = [span for span in self.trace.spans if says("convolution", type(span.module).__name__)]
        return any(n.name in ("conv1d", "index_add") or any(n in span for span in spans) for n in steps)

    @cached_property
    def context(self) -> Node:
        """The mixed values as they are handed on: to the next product, or out of the module."""
        mixed = self.mix.node
        for node in self.trace.nodes[mixed.index + 1 :]:
            carriers = [parent for parent in node.live if parent.free & mixed.bit]
            if carriers and node.product:
                return carriers[0]
        return next((node for node in self.trace.returned if node.free & mixed.bit), mixed)

    @property
    def mask(self) -> Node | None:
        """The operation that made the last mask which these scores meet, ahead of any cast, slice or inversion."""
        tables = [p for node in self.path for p in node.parents if not p.sources and p.value.unique().numel() == 2]
        node = tables[-1] if tables else None
        while node and node.name in _RESTYLING and node.parents:
            node = node.parents[0]
        return node

    def violation(self, seen: str, cause: str = "", at: Node | None = None, **more: Any) -> Violation:
        return Violation(seen, cause, part=self.softmax.module, where=(at or self.softmax).where, **more)

    def matrix(self, level: bool = False) -> Tensor:
        """The weights as (rows, queries, keys); with `level`, had all products of queries and keys been 0."""
        zeros = {self.scores.node: self.scores.node.value.new_zeros(self.scores.node.value.shape)}
        weights = self.trace.replay(self.weights, zeros) if level else self.weights.value
        side = self.mix.side(self.weights)
        ordered = weights.movedim((self.mix.own(side), self.key_axis), (-2, -1))
        return ordered.reshape(-1, *ordered.shape[-2:])


def between(trace: Trace, start: Node, end: Node) -> list[Node]:
    """The nodes after `start` on its paths to `end`."""
    return [
        n for n in trace.nodes[start.index + 1 : end.index + 1] if n.ancestors & start.bit and n.bit & end.ancestors
    ]


def mixers(trace: Trace) -> list[Node]:
    """The products of two activations."""
    return [
        node
        for node in trace.nodes
        if node.product and len(node.live) > 1 and all(p.sources for p in node.parents[-2:])
    ]


def sites(trace: Trace) -> list[Site]:
    products = [product for node in mixers(trace) if (product := Product.of(node))]
    found = []
    for softmax in (node for node in trace.nodes if node.name in _EXPONENTIALS):
        size = softmax.value.numel()
        scores = [
            p
            for p in products
            if p.node.bit & softmax.free and p.node.value.numel() <= size and min(p.own(0), p.own(1)) >= 0
        ]
        scores = [
            p
            for p in scores
            if not any(softmax.bit != n.bit and n.name in _EXPONENTIALS for n in between(trace, p.node, softmax))
        ]
        mixes = [
            (p, side)
            for p in products
            for side in (p.left, p.right)
            if side.free & softmax.bit and 2 * side.value.numel() >= size
        ]
        if scores and mixes and mixes[0][0].own(mixes[0][0].side(mixes[0][1])) >= 0:
            first = scores[0] if softmax.name == "softmax" else scores[-1]
            found.append(Site(trace, first, softmax, *mixes[0]))
    return found
