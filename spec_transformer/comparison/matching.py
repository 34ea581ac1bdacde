"""Pairing the weights of two targets: by the user's mapping, then by name, then by order of use and shape."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

from ..data.comparison import SIDES
from ..data.errors import NoVerdict, unknown
from ..subject.modules import inside
from .pieces import Piece, Usage

ASK = "Pair them with --map NAME_IN_A=NAME_IN_B"
OPTIONAL = ("bias", "shift", "gain", "table")  # one that only one target has is a difference, and shows in the outputs
Both = tuple[list[Piece], list[Piece]]


class Unmatched(NoVerdict):
    """The weights of the two cannot be paired."""


@dataclass(frozen=True)
class Link:
    a: Piece
    b: Piece
    by: str


@dataclass
class Matching:
    usages: tuple[Usage, Usage]
    links: list[Link] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # weights that were paired by an order which may be chance

    def left(self, side: int) -> list[Piece]:
        """The pieces of one target that have no counterpart yet."""
        paired = {_use(link.b if side else link.a) for link in self.links}
        return [piece for piece in self.usages[side].pieces if _use(piece) not in paired]

    def join(self, one: list[Piece], other: list[Piece], by: str) -> None:
        """Pair two runs of pieces row by row. A bias goes where its matrix goes."""
        biases = [{piece.owner: piece for piece in usage.pieces if piece.owner} for usage in self.usages]
        for a, b in _aligned(one, other):
            self._add(a, b, by)
            if by != "name" and a.sort == b.sort == "matrix" and a.name in biases[0] and b.name in biases[1]:
                self._add(replace(biases[0][a.name], rows=a.rows), replace(biases[1][b.name], rows=b.rows), by)

    def _add(self, a: Piece, b: Piece, by: str) -> None:
        if not any(_use(a) == _use(link.a) and _use(b) == _use(link.b) and a == link.a for link in self.links):
            self.links.append(Link(a, b, by))


def match(a: Usage, b: Usage, mapping: Mapping[str, str]) -> Matching:
    matching = Matching((a, b))
    for left, right in mapping.items():
        _by_mapping(matching, left, right)
    _by_name(matching)
    _by_order(matching)
    return matching


def _use(piece: Piece) -> tuple[object, ...]:
    return piece.name, piece.sort, piece.use


def _aligned(one: list[Piece], other: list[Piece]) -> Iterator[tuple[Piece, Piece]]:
    while one and other:
        count = min(len(one[0].rows), len(other[0].rows))
        yield replace(one[0], rows=one[0].rows[:count]), replace(other[0], rows=other[0].rows[:count])
        one, other = (
            [replace(first, rows=first.rows[count:])] * (len(first.rows) > count) + rest
            for first, *rest in (one, other)
        )


def _fit(one: list[Piece], other: list[Piece]) -> bool:
    """Whether two runs hold the same numbers. Position tables may differ in length."""
    rows = {sum(len(piece.rows) for piece in run) for run in (one, other)}
    tables = len(one) == len(other) == 1 and one[0].sort == other[0].sort == "table"
    return len({piece.shape[1:] for piece in one + other}) == 1 and (len(rows) == 1 or tables)


def _by_mapping(matching: Matching, left: str, right: str) -> None:
    """Each side names a weight or its module, or several joined by `+`. A `*` stands for a layer's number."""
    pattern = re.escape(left.split("+")[0]).replace(r"\*", r"(\d+)", 1) + r"(\.|$)"
    found = [re.match(pattern, name) for name in matching.usages[0].weights] if "*" in left else []
    for number in dict.fromkeys(hit[1] for hit in found if hit) or ["*"]:
        one, other = (
            [piece for name in names.replace("*", number).split("+") for piece in _named(matching, side, name.strip())]
            for side, names in enumerate((left, right))
        )
        if not _fit(one, other):
            raise NoVerdict(f"--map {left}={right} pairs weights of unlike sizes. {_listing((one, other))}")
        matching.join(one, other, "mapping")


def _named(matching: Matching, side: int, name: str) -> list[Piece]:
    left, known = matching.left(side), matching.usages[side].weights
    exact = [p for p in matching.usages[side].pieces if p.name == name and (p.owner or any(p is q for q in left))]
    found = exact[:1] or [p for p in left if inside(p.name, name) and not p.owner]
    if name and found:
        return found
    if name and any(inside(weight, name) for weight in known):
        raise NoVerdict(f"--map pairs `{name}` of {SIDES[side]} twice. Join the parts of a fused weight with +.")
    raise unknown(f"weight of {SIDES[side]},", name, known or ["(it has none)"])


def _by_name(matching: Matching) -> None:
    """Equal names first, and then those that differ by a wrapper's prefix, such as `transformer.`."""

    def bare(piece: Piece) -> str:
        return "." + piece.name.replace("_orig_mod.", "")

    for alike in (str.__eq__, lambda a, b: a.endswith(b) or b.endswith(a)):
        one, other = matching.left(0), matching.left(1)
        found = [(a, b) for a in one for b in other if alike(bare(a), bare(b)) and _fit([a], [b])]
        for a, b in found:
            rivals = [(x, y) for x, y in found if (x is a or y is b) and (x.sort == y.sort or a.sort != b.sort)]
            if len(rivals) == 1:
                matching.join([a], [b], "name")


def _by_order(matching: Matching) -> None:
    sides = []
    for side, usage in enumerate(matching.usages):
        if usage.trace is None and (unread := matching.left(side)):
            raise Unmatched(f"{SIDES[side]} cannot be recorded, so the use of {_names(unread)} is unknown. {ASK}.")
        sides.append([cut for p in matching.left(side) if p.sort not in ("unused", "bias") for cut in usage.cut(p)])
    shared = {piece.role for piece in sides[0]} & {piece.role for piece in sides[1]}
    queues: dict[tuple[object, ...], Both] = defaultdict(lambda: ([], []))
    for side, pieces in enumerate(sides):
        for piece in pieces:
            piece = piece if piece.role in shared else replace(piece, role="")
            of_memory = piece.use is not None and "x" not in piece.use.sources and piece.role not in ("keys", "values")
            queues[piece.sort, piece.role, piece.shape[1:], of_memory][side].append(piece)
    unfit = [queue for queue in queues.values() if not _pair_in_order(matching, *queue)]
    if unfit:
        listing = _listing(([p for one, _ in unfit for p in one], [p for _, other in unfit for p in other]))
        raise Unmatched(
            f"These weights cannot be paired by name, order or shape. {listing} If the two are built at different "
            f"sizes, set them with --arg-a and --arg-b. If not, {ASK[0].lower()}{ASK[1:]}."
        )


def _pair_in_order(matching: Matching, one: list[Piece], other: list[Piece]) -> bool:
    first = (one + other)[0]
    if not (one and other):
        return first.sort in OPTIONAL
    if not first.role:
        one, other = _by_size(one, other)
        matching.doubts += [_names(pair) for run in (one, other) for pair in combinations(run, 2) if _either_way(*pair)]
    if len(one) == len(other) and all(_fit([a], [b]) for a, b in zip(one, other, strict=True)):
        for a, b in zip(one, other, strict=True):
            matching.join([a], [b], "order")
    elif _fit(one, other) and (first.sort == "matrix" or first.role):
        matching.doubts += [] if first.role else [_names(one)]
        matching.join(one, other, "order")
    else:
        return False
    return True


def _by_size(one: list[Piece], other: list[Piece]) -> Both:
    """Where sizes tell weights apart, their order need not."""
    a, b = (sorted(run, key=lambda piece: len(piece.rows)) for run in (one, other))
    return (a, b) if len(a) == len(b) else (one, other)


def _either_way(one: Piece, other: Piece) -> bool:
    """Whether nothing but the order of two lines of code says which comes first."""
    assert one.use and other.use
    dependent = one.use.bit & other.use.ancestors or other.use.bit & one.use.ancestors
    return one.shape == other.shape and (one.use is other.use or not dependent)


def _names(pieces: Iterable[Piece], shapes: bool = False) -> str:
    names = [f"`{p}`" + f" ({' x '.join(map(str, (len(p.rows), *p.shape[1:])))})" * shapes for p in pieces]
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _listing(both: Both) -> str:
    return " ".join(f"{side} has {_names(run, shapes=True) or 'none'}." for side, run in zip(SIDES, both, strict=True))
