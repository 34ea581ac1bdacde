"""Attention sites: the places in a trace where scores become weights and weights meet values."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..data.names import says
from .graph import Node, Trace
from .norms import norms_in
from .products import Operand, Product, mixers
from .violation import Violation


@dataclass(frozen=True)
class Site:
    """One attention: scores = queries by keys, weights = softmax(scores), mix = weights by values."""

    trace: Trace
    scores: Product
    softmax: Node  # or the exp of a hand-written one
    mix: Product
    weighting: Operand  # the weights, as a factor of `mix`
    other_scores: tuple[Product, ...] = ()  # added to `scores`: latent attention multiplies its rotated features apart

    @property
    def terms(self) -> list["Site"]:
        """The site once for each product that is a term of its scores."""
        return [self, *(replace(self, scores=scores, other_scores=()) for scores in self.other_scores)]

    # Its tensors

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """The queries are the first factor of the scores, unless the weights are summed over that one's positions."""
        left, right = self.scores.left, self.scores.right
        aligned = self.weights.shape == self.scores.node.shape and not self.transposed
        swapped = aligned and left.node.sources != right.node.sources and self.key_axis == left.lands
        queries, keys = (right, left) if swapped else (left, right)
        return {"queries": queries, "keys": keys, "values": self.mix.other(self.weighting)}

    @property
    def queries(self) -> Node:
        return self.operands["queries"].node

    @property
    def keys(self) -> Node:
        return self.operands["keys"].node

    @property
    def values(self) -> Node:
        return self.operands["values"].node

    @property
    def weights(self) -> Node:
        return self.weighting.node

    @cached_property
    def path(self) -> list[Node]:
        """The operations from the scores to the weights."""
        return self.trace.between(self.scores.node, self.weights)

    @property
    def after_softmax(self) -> list[Node]:
        return self.trace.between(self.softmax, self.weights)

    @cached_property
    def logits(self) -> Node:
        """The scores as the softmax gets them, before any maximum is subtracted or sink appended."""
        node = self.softmax.parents[0]
        while (
            node.does("subtraction", "cast") or node.name in ("cat", "log_softmax")
        ) and node is not self.scores.node:
            carriers = [parent for parent in node.parents if self.scores.node.passes_to(parent)]
            if len(carriers) < (2 if node.does("subtraction") else 1):  # a maximum comes from the scores too
                break
            node = carriers[0]
        return node

    @cached_property
    def context(self) -> Node:
        """The mixed values as they are handed on: to the next product, or out of the module."""
        mixed = self.mix.node
        fed = (parent for node in self.trace.nodes[mixed.index + 1 :] if node.product for parent in node.live)
        return next(filter(mixed.passes_to, fed), None) or next(filter(mixed.passes_to, self.trace.returned), mixed)

    @property
    def mask(self) -> Node | None:
        """The operation that made the last mask which these scores meet, ahead of any cast, slice or inversion."""
        tables = [table for node in self.path for table in node.constants if table.value.unique().numel() == 2]
        node = tables[-1] if tables else None
        while node and node.does("mask_conversion") and node.parents:
            node = node.parents[0]
        return node

    def origin(self, *operands: Node) -> list[Node]:
        """The projections or norms whose results become these operands, or the inputs themselves."""
        normed = {norm.end for norm in norms_in(self.trace)}
        found = []
        for operand in operands:
            todo, starts = [operand], []
            for node in todo:
                if node.product or node in normed or not node.live or node.name == "embedding":
                    starts.append(node)
                else:
                    todo += [parent for parent in dict.fromkeys(node.live) if parent not in todo]
            found += sorted(starts, key=lambda node: node.index)
        return found

    def steps_to(self, operand: Node) -> list[Node]:
        """The operations from its origin to the operand."""
        return [node for start in self.origin(operand) for node in self.trace.between(start, operand)]

    # Its axes

    @property
    def key_axis(self) -> int:
        """Of the weights."""
        return self.weighting.summed

    def time_axis(self, name: str) -> int:
        """Of the "queries", "keys" or "values"."""
        return self.operands[name].summed if name == "values" else self.operands[name].own

    @property
    def head_width(self) -> int:
        """The number of features that `scores` sums over."""
        return self.scores.left.node.shape[self.scores.left.summed]

    @property
    def model_head_width(self) -> int:
        """The head width that the scale is due to, over all terms of the scores.

        Latent attention may absorb the keys' projection into the queries: q.(W c) is computed as (W^T q).c. That widens
        the product and leaves the head as it was, so such features count with the width that they had before.
        """
        width = 0
        for term in self.terms:
            width += term.head_width
            for node in term.origin(term.queries):
                if node.product and len(node.live) == len(node.constants) == 1 and node.constants[0].value.ndim > 2:
                    projected = all(start.product for start in term.origin(node.live[0]))
                    per_head = not node.name.startswith("conv") and node.live[0].value.ndim == node.value.ndim
                    width += node.live[0].shape[-1] - node.shape[-1] if projected and per_head else 0
        return width

    # Its variant

    @property
    def stand_in(self) -> bool:
        """Whether its operations are ours, recorded in place of a kernel that gave the same result."""
        return self.softmax in self.trace.stand_ins

    @property
    def cross(self) -> bool:
        return "x" in self.queries.sources and "x" not in self.keys.sources

    @property
    def reads_own_sequence(self) -> bool:
        return "x" in self.keys.sources

    @property
    def transposed(self) -> bool:
        return any(node.does("transposition") for node in self.path)

    @property
    def capped(self) -> bool:
        return any(node.does("soft_cap") for node in self.path)

    @property
    def by_hand(self) -> bool:
        """Whether its softmax is spelt out with exp."""
        return self.softmax.name != "softmax"

    @property
    def unshifted(self) -> bool:
        """Whether exp is taken of the scores as they are, with no maximum subtracted."""
        return self.by_hand and self.logits is self.softmax.parents[0]

    @property
    def log_base(self) -> float:
        return math.log(2) if self.softmax.name == "exp2" else 1.0

    @property
    def deferred(self) -> bool:
        """Whether the division by the sum comes after the values, as in an online softmax."""
        if not self.by_hand or any(node.does("log_softmax") for node in self.path):
            return False
        return not any(node.does("division") or len(node.live) > 1 for node in self.after_softmax)

    @property
    def sink(self) -> bool:
        """Whether the softmax has columns that meet no value."""
        return self.softmax.value.numel() > self.weights.value.numel()

    @property
    def reweighted(self) -> bool:
        """Whether learned numbers or other activations act on the weights after the softmax."""
        others = [other for node in self.after_softmax for other in node.parents if not self.scores.node.feeds(other)]
        return any(other.learned and other.value.is_floating_point() for other in others)

    def displaced(self, operand: Node) -> bool:
        """Whether a convolution or a router moves tokens, on purpose, between their projection and this operand."""
        steps, origins = self.steps_to(operand), self.origin(operand)
        if len(origins) > 1:  # a lone convolution is the projection itself
            steps += origins
        convolutions = [span for span in self.trace.spans if says("convolution", span.type_name)]
        return any(node.does("displacement") or any(node in span for span in convolutions) for node in steps)

    # Its weights

    def with_scores(self, raw: Tensor | float, target: Node | None = None) -> Tensor:
        """The weights, or another later tensor, had the products of queries and keys been `raw`."""
        scores = self.scores.node
        return self.trace.replay(target or self.weights, {scores: torch.as_tensor(raw, dtype=scores.value.dtype)})

    def logits_at(self, product: float) -> Tensor:
        """What the softmax would get, were every product of a query and a key this number."""
        return self.with_scores(product, self.logits)

    def matrix(self, level: bool = False) -> Tensor:
        """The weights as (rows, queries, keys); with `level`, had all products of queries and keys been 0."""
        weights = self.with_scores(0.0) if level else self.weights.value
        ordered = weights.movedim((self.weighting.own, self.key_axis), (-2, -1))
        return ordered.reshape(-1, *ordered.shape[-2:])

    def is_square(self, length: int) -> bool:
        """Whether it has one weight for each pair of that many positions."""
        return self.weights.shape[self.weighting.own] == self.weights.shape[self.key_axis] == length

    def violation(self, seen: str, cause: str = "", at: Node | None = None, **more: Any) -> Violation:
        return Violation(seen, cause, part=self.softmax.module, where=(at or self.softmax).where, **more)


def sites(trace: Trace) -> list[Site]:
    products = [product for node in mixers(trace) if (product := Product.of(node))]
    candidates = (_site(trace, node, products) for node in trace.nodes if node.does("exponential"))
    return [site for site in candidates if site]


def _site(trace: Trace, softmax: Node, products: list[Product]) -> Site | None:
    """The attention around a softmax or exp, if one product leads to it and another takes its result."""
    size = softmax.value.numel()

    def gives_scores(product: Product) -> bool:
        pairwise = product.left.own >= 0 and product.right.own >= 0
        if not (pairwise and product.node.passes_to(softmax) and product.node.value.numel() <= size):
            return False
        return not any(node.does("exponential") for node in trace.between(product.node, softmax)[:-1])

    def holds_weights(operand: Operand) -> bool:
        return softmax.passes_to(operand.node) and 2 * operand.node.value.numel() >= size  # less a sink's columns

    scores = list(filter(gives_scores, products))
    mixes = [(mix, operand) for mix in products for operand in (mix.left, mix.right) if holds_weights(operand)]
    if not (scores and mixes and mixes[0][1].own >= 0):
        return None
    if softmax.name != "softmax":  # the running maximum of an online softmax brings in the scores of earlier tiles
        return Site(trace, scores[-1], softmax, *mixes[0])
    first, *others = scores
    added = [other for other in others if other.node.shape == first.node.shape == softmax.shape]
    return Site(trace, first, softmax, *mixes[0], tuple(added if len(added) == 1 else ()))
