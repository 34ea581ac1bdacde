"""How a target uses its weights, read from one recorded call: in what order, as what, and which way round."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

import torch
from torch import Tensor

from ..primitives.graph import Node, Trace
from ..primitives.probing import sites_in, traced
from ..subject import Subject
from ..subject.modules import weights

# An embedding, any other table such as one of positions, a projection and its bias, a norm's two vectors, or none
Kind = Literal["tokens", "table", "matrix", "bias", "gain", "shift", "unused"]


@dataclass(frozen=True)
class Piece:
    """Rows of one weight, which is turned so that a row is an output feature. Two uses of the same rows are equal."""

    name: str
    rows: range
    transposed: bool = False  # the weight is stored inputs first
    shape: tuple[int, ...] = field(default=(), compare=False)  # of the whole weight, as it is turned
    kind: Kind = field(default="unused", compare=False)
    role: str = field(default="", compare=False)  # queries, keys, values, gate or up
    matrix: str = field(default="", compare=False)  # of a bias: the name of the matrix that it goes with
    use: Node | None = field(default=None, compare=False, repr=False)  # the first operation in which it meets input

    def of(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A view of these rows, in a weight or in its gradient."""
        whole = _squeezed(tensors[self.name])
        return (whole.T if self.transposed else whole)[self.rows.start : self.rows.stop]

    def __str__(self) -> str:
        name = f"{self.name}.T" if self.transposed else self.name
        return name if len(self.rows) == self.shape[0] else f"{name}[{self.rows.start}:{self.rows.stop}]"


def quoted(names: Iterable[object], most: int = 4) -> str:
    """The first few pieces or names, for a message."""
    return listed([f"`{name}`" for name in names], most)


def listed(items: list[str], most: int = 4) -> str:
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


class Usage:
    """One target's weights, and a piece for each use of each, in the order of use. The unused ones come last."""

    def __init__(self, subject: Subject) -> None:
        held = weights(subject.obj)
        trained = {name: weight for name, weight in held.items() if weight.requires_grad}
        self.weights = trained or held  # a frozen table beside trained weights is a formula, and is not shared
        self.trace = traced(subject, not subject.bare)  # None if the target does not run when watched
        self._recording = Recording(subject, self.trace, self.weights) if self.trace else None
        self.pieces = list(self._recording.pieces()) if self._recording else []
        used = {piece.name for piece in self.pieces}
        self.pieces += [_whole(name, weight) for name, weight in self.weights.items() if name not in used]

    def by_role(self, piece: Piece) -> list[Piece]:
        """A used piece, cut where its rows change role."""
        assert self._recording is not None
        return self._recording.by_role(piece)


class Recording:
    """Questions about the weights, answered by reading and replaying a trace."""

    def __init__(self, subject: Subject, trace: Trace, weights: Mapping[str, Tensor]) -> None:
        self.trace = trace
        self.weights = weights
        self.nodes = {node.name: node for node in trace.nodes if node.redo is None and node.name in weights}
        self.meetings = self._meetings()
        self.operands = list(_operands(subject, trace))

    def _meetings(self) -> dict[Node, list[Node]]:
        """Each operation that depends on the input, with the weights that first meet the input there."""
        weight_bits = sum(node.bit for node in self.nodes.values())
        operations = [node for node in self.trace.nodes if node.sources]
        input_bits = sum(node.bit for node in operations)
        meetings = {}
        for node in operations:
            constants = [parent for parent in node.parents if not parent.ancestors & input_bits]
            meetings[node] = [weight for each in constants for weight in self.trace.among(each.ancestors & weight_bits)]
        return meetings

    def pieces(self) -> Iterator[Piece]:
        """A weight counts once for each kind of use, so an embedding that is also the output layer counts twice."""
        seen = set()
        projections: dict[Node, str] = {}  # the matrix whose result an operation still is, but for its bias or layout
        for node, met in self.meetings.items():
            pieces = [_whole(weight.name, self.weights[weight.name]) for weight in met]
            if node.product and pieces:
                projections[node] = max(pieces, key=lambda piece: len(piece.shape)).name
            elif _passes_on(node) and node.live[0] in projections:
                projections[node] = projections[node.live[0]]
            for index, piece in enumerate(pieces):
                kind = _kind(piece, node, projections.get(node, ""), is_first=index == 0)
                use = piece.name, kind, node.sources if kind == "tokens" else None  # two sequences may share a table
                if use in seen:
                    continue
                seen.add(use)
                piece = replace(piece, kind=kind, use=node, matrix=projections[node] if kind == "bias" else "")
                if kind == "matrix" and len(piece.shape) == 2 and self._is_stored_inputs_first(piece.name, node):
                    piece = replace(piece, transposed=True, rows=range(piece.shape[1]), shape=piece.shape[::-1])
                yield piece

    def _is_stored_inputs_first(self, name: str, product: Node) -> bool:
        """An output's line reaches one feature, and an input's line reaches all. A square's shape would not tell."""
        weight = self.nodes[name]
        ones = {node: torch.ones_like(node.value) for node in product.live}
        blank = self.trace.replay(product, {weight: torch.zeros_like(weight.value), **ones})

        def reach(transposed: bool) -> int:
            probe = torch.zeros_like(weight.value)
            Piece(name, range(1), transposed).of({name: probe}).fill_(1.0)
            return int((self.trace.replay(product, {weight: probe, **ones}) != blank).sum())

        return reach(transposed=True) < reach(transposed=False)

    def by_role(self, piece: Piece) -> list[Piece]:
        """A fused projection's queries, keys and values, or its gate and the rest, however they are interleaved."""
        weight = self.nodes[piece.name]
        uses = sum(node.bit for node, met in self.meetings.items() if weight in met)
        fed = {role: node for role, node in reversed(self.operands) if node.free & uses}  # the first of each role
        if len(fed) == 1:
            return [replace(piece, role=next(iter(fed)))]
        if not fed or piece.kind != "matrix":
            return [piece]

        def roles_of(rows: range) -> list[str]:
            """Put NaN in the rows, and see where it arrives."""
            spoilt = weight.value.detach().clone()
            replace(piece, rows=rows).of({piece.name: spoilt}).fill_(torch.nan)
            return [role for role, node in fed.items() if self.trace.replay(node, {weight: spoilt}).isnan().any()]

        def halved(rows: range) -> list[Piece]:
            """The rows, halved until each part has one role."""
            roles = roles_of(rows)
            if len(roles) <= 1 or len(rows) == 1:
                return [replace(piece, rows=rows, role="".join(roles))]
            middle = len(rows) // 2
            return halved(rows[:middle]) + halved(rows[middle:])

        if len(roles_of(piece.rows[:1])) > 1:  # a shared projection, whose every row serves several roles
            return [piece]
        runs = [list(run) for _, run in groupby(halved(piece.rows), key=lambda part: part.role)]
        return [replace(run[0], rows=range(run[0].rows.start, run[-1].rows.stop)) for run in runs]


def _whole(name: str, weight: Tensor) -> Piece:
    shape = tuple(_squeezed(weight).shape)
    return Piece(name, range(shape[0]), shape=shape)


def _squeezed(tensor: Tensor) -> Tensor:
    return torch.atleast_1d(tensor.detach().squeeze())


def _passes_on(node: Node) -> bool:
    """Whether the operation takes one tensor that depends on the input, and at most adds a constant to it."""
    return len(node.live) == 1 and (len(node.parents) == 1 or node.does("addition"))


def _kind(piece: Piece, use: Node, projection: str, is_first: bool) -> Kind:
    """`projection` names the matrix that `use` applies or follows, if any. A norm's first weight is its gain."""
    is_vector = len(piece.shape) == 1
    if use.does("lookup"):
        return "tokens"
    if use.product and (not is_vector or piece.name == projection):
        return "matrix"
    if not is_vector:
        return "table"
    if projection:
        return "bias"
    if use.does("addition") or (use.does("norm") and not is_first):
        return "shift"
    return "gain"


def _operands(subject: Subject, trace: Trace) -> Iterator[tuple[str, Node]]:
    """With its role, each tensor whose projection reads the same input as another's, and so may run in any order."""
    for site in sites_in(subject, trace):
        yield "queries", site.queries
        yield "keys", site.keys
        yield "values", site.values
    projected = [operand for node in trace.nodes if node.product for operand in node.live]
    for node in projected:
        if node.does("multiplication") and len(node.live) == 2 and node.live[0].value.shape == node.live[1].value.shape:
            up, gate = sorted(node.live, key=lambda factor: factor.free.bit_count())  # the gate has an activation more
            yield "up", up
            yield "gate", gate
