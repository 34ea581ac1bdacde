"""A target's weights in the order of their use, each turned outputs first and cut where its rows change role."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

import torch
from torch import Tensor

from ..primitives.probing import sites_in, traced
from ..primitives.sites import NORMALISERS
from ..primitives.trace import Node, Trace
from ..subject import Subject
from ..subject.modules import weights

LOOKUPS = ("embedding", "getitem", "index_select")
SUMS = ("add", "iadd", "radd")


@dataclass(frozen=True)
class Piece:
    """Rows of one weight. Two uses of the same rows are equal."""

    name: str
    rows: range
    transposed: bool = False
    shape: tuple[int, ...] = field(default=(), compare=False)  # of the whole weight, as it is turned
    sort: str = field(default="unused", compare=False)  # tokens, table, matrix, bias, gain or shift
    role: str = field(default="", compare=False)  # queries, keys, values, gate or up
    owner: str = field(default="", compare=False)  # of a bias: the matrix that it goes with
    use: Node | None = field(default=None, compare=False, repr=False)  # the first operation in which it meets input

    def of(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """A view of these rows, in a weight or in its gradient."""
        whole = _squeezed(tensors[self.name])
        return (whole.T if self.transposed else whole)[self.rows.start : self.rows.stop]

    def __str__(self) -> str:
        rows = f"[{self.rows.start}:{self.rows.stop}]" * (len(self.rows) < self.shape[0])
        return f"{self.name}{'.T' * self.transposed}{rows}"


class Usage:
    """How one target uses its weights, read from one recorded call."""

    def __init__(self, subject: Subject) -> None:
        held = weights(subject.obj)
        trained = {name: weight for name, weight in held.items() if weight.requires_grad}
        self.weights = trained or held  # a frozen table beside trained weights is a formula, and is not shared
        self.trace = traced(subject, not subject.bare)
        self._nodes = {n.name: n for n in self.trace.nodes if n.redo is None} if self.trace else {}
        self._meetings = self._meet(self.trace) if self.trace else {}
        self._operands = list(_operands(subject, self.trace)) if self.trace else []
        used = list(self._used())
        self.pieces = used + [self._whole(name) for name in self.weights if all(p.name != name for p in used)]

    def cut(self, piece: Piece) -> list[Piece]:
        """A fused projection's queries, keys and values, or its gate and the rest, however they are interleaved."""
        weight = self._nodes[piece.name]
        uses = sum(node.bit for node, given in self._meetings.items() if weight in given)
        fed = {role: node for role, node in reversed(self._operands) if node.free & uses}
        if len(fed) < 2 or piece.sort != "matrix":
            return [replace(piece, role=next(iter(fed)) if len(fed) == 1 else "")]

        def roles(rows: range) -> list[str]:
            spoilt = weight.value.detach().clone()
            replace(piece, rows=rows).of({piece.name: spoilt}).fill_(torch.nan)
            return [role for role, node in fed.items() if self._recorded.replay(node, {weight: spoilt}).isnan().any()]

        def bisect(rows: range) -> list[tuple[str, range]]:
            found, half = roles(rows), len(rows) // 2
            return bisect(rows[:half]) + bisect(rows[half:]) if len(found) > 1 and half else [("".join(found), rows)]

        if len(roles(piece.rows[:1])) > 1:
            return [piece]
        runs = [(role, [rows for _, rows in run]) for role, run in groupby(bisect(piece.rows), lambda item: item[0])]
        return [replace(piece, role=role, rows=range(run[0].start, run[-1].stop)) for role, run in runs]

    @property
    def _recorded(self) -> Trace:
        assert self.trace is not None
        return self.trace

    def _whole(self, name: str) -> Piece:
        shape = tuple(_squeezed(self.weights[name]).shape)
        return Piece(name, range(shape[0]), shape=shape)

    def _meet(self, trace: Trace) -> dict[Node, list[Node]]:
        """Each operation on the input, with the weights that first meet the input there."""
        bits = sum(node.bit for name, node in self._nodes.items() if name in self.weights)
        live = [node for node in trace.nodes if node.sources]
        moving = sum(node.bit for node in live)
        return {
            node: [w for p in node.parents if not p.ancestors & moving for w in trace.among(p.ancestors & bits)]
            for node in live
        }

    def _used(self) -> Iterator[Piece]:
        """A weight counts once for each sort of use, so an embedding that is also the output layer counts twice."""
        seen: set[tuple[object, ...]] = set()
        projected: dict[Node, str] = {}
        for node, given in self._meetings.items():
            pieces = [self._whole(weight.name) for weight in given]
            if node.product and pieces:
                projected[node] = max(pieces, key=lambda piece: len(piece.shape)).name
            elif len(node.live) == 1 and node.live[0] in projected and (len(node.parents) == 1 or node.name in SUMS):
                projected[node] = projected[node.live[0]]
            for index, piece in enumerate(pieces):
                sort = _sort(node, piece, index, projected.get(node, ""))
                key = piece.name, sort, node.sources if sort == "tokens" else None
                if key not in seen:
                    seen.add(key)
                    piece = replace(piece, sort=sort, use=node, owner=projected[node] if sort == "bias" else "")
                    yield self._turned(piece, node) if sort == "matrix" and len(piece.shape) == 2 else piece

    def _turned(self, piece: Piece, product: Node) -> Piece:
        """One row reaches one output feature, and one column reaches all. A square's shape would not tell."""
        weight, ones = self._nodes[piece.name], {node: torch.ones_like(node.value) for node in product.live}

        def result(line: Piece | None) -> Tensor:
            probe = torch.zeros_like(weight.value)
            if line:
                line.of({piece.name: probe}).fill_(1.0)
            return self._recorded.replay(product, {weight: probe, **ones})

        blank = result(None)
        row, column = ((result(Piece(piece.name, range(1), turned)) != blank).sum() for turned in (False, True))
        return (
            replace(piece, transposed=True, rows=range(piece.shape[1]), shape=piece.shape[::-1])
            if column < row
            else piece
        )


def _squeezed(tensor: Tensor) -> Tensor:
    return torch.atleast_1d(tensor.detach().squeeze())


def _sort(use: Node, piece: Piece, index: int, projection: str) -> str:
    if use.name in LOOKUPS:
        return "tokens"
    if use.product and (len(piece.shape) > 1 or piece.name == projection):
        return "matrix"
    if len(piece.shape) > 1:
        return "table"
    if projection:
        return "bias"
    return "shift" if use.name in SUMS or (use.name in NORMALISERS and index) else "gain"


def _operands(subject: Subject, trace: Trace) -> Iterator[tuple[str, Node]]:
    """The tensors whose projections read one input, and so may run in any order or as one."""
    for site in sites_in(subject, trace):
        yield from (("queries", site.queries), ("keys", site.keys), ("values", site.values))
    for node in (live for product in trace.nodes if product.product for live in product.live):
        if node.name in ("mul", "imul") and len(node.live) == 2 and len({n.value.shape for n in node.live}) == 1:
            by_steps = sorted(node.live, key=lambda factor: factor.free.bit_count())  # the gate has an activation more
            yield from zip(("up", "gate"), by_steps, strict=True)
