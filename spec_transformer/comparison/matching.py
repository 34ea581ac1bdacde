"""Pairing the weights of two targets: by the user's mapping, then by name, then by order of use and shape."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import NamedTuple

from ..data.comparison import SIDES
from ..data.errors import NoVerdict, unknown
from ..subject.modules import inside
from .pieces import Piece, Usage, listed, quoted

MAP = "--map NAME_IN_A=NAME_IN_B"
OPTIONAL = ("bias", "shift", "gain", "table")  # one that only one target has is a difference, and shows in the outputs


class Link(NamedTuple):
    a: Piece
    b: Piece
    by: str  # mapping, name or order


@dataclass
class Matching:
    usages: tuple[Usage, Usage]
    links: list[Link] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # weights that were paired by an order which may be chance

    def unpaired(self, side: int) -> list[Piece]:
        """The pieces of one target that have no counterpart yet."""
        paired = {_use(link.b if side else link.a) for link in self.links}
        return [piece for piece in self.usages[side].pieces if _use(piece) not in paired]

    def join(self, in_a: list[Piece], in_b: list[Piece], by: str) -> None:
        """Pair two runs of pieces row by row. A bias goes where its matrix goes, unless names can tell."""
        biases_a, biases_b = ({piece.matrix: piece for piece in usage.pieces if piece.matrix} for usage in self.usages)
        for a, b in _aligned(in_a, in_b):
            self._add(a, b, by)
            if by != "name" and a.kind == b.kind == "matrix" and a.name in biases_a and b.name in biases_b:
                self._add(replace(biases_a[a.name], rows=a.rows), replace(biases_b[b.name], rows=b.rows), by)

    def _add(self, a: Piece, b: Piece, by: str) -> None:
        if not any(link.a == a and _use(link.a) == _use(a) and _use(link.b) == _use(b) for link in self.links):
            self.links.append(Link(a, b, by))


def match(a: Usage, b: Usage, mapping: Mapping[str, str]) -> Matching:
    matching = Matching((a, b))
    for names_a, names_b in mapping.items():
        _by_mapping(matching, names_a, names_b)
    _by_name(matching)
    _by_order(matching)
    return matching


def _use(piece: Piece) -> tuple[object, ...]:
    """The same for all rows of one use of a weight."""
    return piece.name, piece.kind, piece.use


def _aligned(in_a: list[Piece], in_b: list[Piece]) -> Iterator[tuple[Piece, Piece]]:
    """The two runs, cut wherever a piece of either ends."""
    while in_a and in_b:
        a, b = in_a[0], in_b[0]
        count = min(len(a.rows), len(b.rows))
        yield replace(a, rows=a.rows[:count]), replace(b, rows=b.rows[:count])
        in_a = _without_first_rows(in_a, count)
        in_b = _without_first_rows(in_b, count)


def _without_first_rows(run: list[Piece], count: int) -> list[Piece]:
    first, *rest = run
    return [replace(first, rows=first.rows[count:]), *rest] if len(first.rows) > count else rest


def _same_size(in_a: list[Piece], in_b: list[Piece]) -> bool:
    """Whether two runs have as many rows, all of one shape. Two position tables may differ in length."""
    if len({piece.shape[1:] for piece in in_a + in_b}) != 1:
        return False
    if len(in_a) == len(in_b) == 1 and in_a[0].kind == in_b[0].kind == "table":
        return True
    return sum(len(piece.rows) for piece in in_a) == sum(len(piece.rows) for piece in in_b)


def _by_mapping(matching: Matching, names_a: str, names_b: str) -> None:
    """Each side names a weight or its module, or several joined by `+`. A `*` stands for a layer's number."""
    for number in _layer_numbers(names_a, matching.usages[0]) or ["*"]:
        in_a = _all_named(matching, 0, names_a.replace("*", number))
        in_b = _all_named(matching, 1, names_b.replace("*", number))
        if not _same_size(in_a, in_b):
            raise NoVerdict(f"--map {names_a}={names_b} pairs weights of unlike sizes. {_with_shapes(in_a, in_b)}")
        matching.join(in_a, in_b, "mapping")


def _layer_numbers(names: str, usage: Usage) -> list[str]:
    """What the `*` in the first of the names stands for among these weights."""
    before, star, after = names.split("+")[0].strip().partition("*")
    if not star:
        return []
    pattern = re.compile(rf"{re.escape(before)}(\d+){re.escape(after)}(\.|$)")
    return list(dict.fromkeys(found[1] for name in usage.weights if (found := pattern.match(name))))


def _all_named(matching: Matching, side: int, names: str) -> list[Piece]:
    return [piece for name in names.split("+") for piece in _named(matching, side, name.strip())]


def _named(matching: Matching, side: int, name: str) -> list[Piece]:
    """The weight of this name, or else the module's weights but for the biases, which follow their matrices."""
    usage, unpaired = matching.usages[side], matching.unpaired(side)
    if name:
        biases = [piece for piece in usage.pieces if piece.matrix]  # one may be named though it has been paired
        if exact := [piece for piece in unpaired + biases if piece.name == name]:
            return exact[:1]
        if within := [piece for piece in unpaired if inside(piece.name, name) and not piece.matrix]:
            return within
        if any(inside(weight, name) for weight in usage.weights):
            raise NoVerdict(f"--map pairs `{name}` of {SIDES[side]} twice. Join the parts of a fused weight with +.")
    modules = {weight.rpartition(".")[0] for weight in usage.weights} - {""}
    raise unknown(f"weight of {SIDES[side]},", name, {*usage.weights, *modules} or ["(it has none)"])


def _by_name(matching: Matching) -> None:
    """Equal names first, and then those that differ by a wrapper's prefix, such as `transformer.`."""
    for alike in (_same_name, _same_ending):
        in_a, in_b = matching.unpaired(0), matching.unpaired(1)
        candidates = [(a, b) for a in in_a for b in in_b if alike(a, b) and _same_size([a], [b])]
        for a, b in candidates:
            rivals = [(x, y) for x, y in candidates if x is a or y is b]
            if a.kind == b.kind:  # a tied weight has several uses, and the one of the same kind wins
                rivals = [(x, y) for x, y in rivals if x.kind == y.kind]
            if len(rivals) == 1:
                matching.join([a], [b], "name")


def _same_name(a: Piece, b: Piece) -> bool:
    return _path(a) == _path(b)


def _same_ending(a: Piece, b: Piece) -> bool:
    return _path(a).endswith(f".{_path(b)}") or _path(b).endswith(f".{_path(a)}") or _same_name(a, b)


def _path(piece: Piece) -> str:
    return piece.name.replace("_orig_mod.", "")  # which torch.compile puts in


def _by_order(matching: Matching) -> None:
    """Sort what is left into queues of pieces that could be each other's counterparts, and pair each queue in order."""
    left = [_left_by_role(matching, side) for side in (0, 1)]
    shared_roles = {piece.role for piece in left[0]} & {piece.role for piece in left[1]}
    queues: dict[tuple[object, ...], tuple[list[Piece], list[Piece]]] = defaultdict(lambda: ([], []))
    for side, pieces in enumerate(left):
        for piece in pieces:
            if piece.role not in shared_roles:
                piece = replace(piece, role="")
            queues[piece.kind, piece.role, piece.shape[1:], _is_in_encoder(piece)][side].append(piece)

    unfit_a, unfit_b = [], []
    for in_a, in_b in queues.values():
        if not _pair_in_order(matching, in_a, in_b):
            unfit_a += in_a
            unfit_b += in_b
    if unfit_a or unfit_b:
        raise NoVerdict(
            f"These weights cannot be paired by name, order or shape. {_with_shapes(unfit_a, unfit_b)} If the two are "
            f"built at different sizes, set them with --arg-a and --arg-b. If not, pair them with {MAP}."
        )


def _left_by_role(matching: Matching, side: int) -> list[Piece]:
    """The used pieces that are still unpaired, cut by role. Biases are left out, since they follow their matrices."""
    usage, unpaired = matching.usages[side], matching.unpaired(side)
    if unpaired and usage.trace is None:
        raise NoVerdict(
            f"{SIDES[side]} cannot be recorded, so the use of {quoted(unpaired)} is unknown. Pair them with {MAP}."
        )
    return [part for piece in unpaired if piece.kind not in ("unused", "bias") for part in usage.by_role(piece)]


def _is_in_encoder(piece: Piece) -> bool:
    """Whether it sees the second sequence alone. The keys and values of cross-attention do too, and are not."""
    return piece.use is not None and "x" not in piece.use.sources and piece.role not in ("keys", "values")


def _pair_in_order(matching: Matching, in_a: list[Piece], in_b: list[Piece]) -> bool:
    """Pair one queue, and say whether its sizes allowed that."""
    first = (in_a + in_b)[0]
    if not (in_a and in_b):
        return first.kind in OPTIONAL
    as_many = len(in_a) == len(in_b)
    if not first.role:
        if as_many:  # where sizes tell weights apart, their order need not
            in_a = sorted(in_a, key=lambda piece: len(piece.rows))
            in_b = sorted(in_b, key=lambda piece: len(piece.rows))
        for run in (in_a, in_b):
            matching.doubts += [quoted(two) for two in combinations(run, 2) if _order_is_chance(*two)]
    if as_many and all(_same_size([a], [b]) for a, b in zip(in_a, in_b, strict=True)):
        for a, b in zip(in_a, in_b, strict=True):
            matching.join([a], [b], "order")
        return True
    if _same_size(in_a, in_b) and (first.kind == "matrix" or first.role):  # one fuses what the other keeps apart
        if not first.role:
            matching.doubts.append(quoted(in_a))
        matching.join(in_a, in_b, "order")
        return True
    return False


def _order_is_chance(one: Piece, other: Piece) -> bool:
    """Whether nothing but the order of two lines of code says which comes first."""
    assert one.use and other.use
    one_feeds_other = one.use.bit & other.use.ancestors or other.use.bit & one.use.ancestors
    return one.shape == other.shape and (one.use is other.use or not one_feeds_other)


def _with_shapes(in_a: list[Piece], in_b: list[Piece]) -> str:
    def shown(run: list[Piece]) -> str:
        items = [f"`{piece}` ({' x '.join(map(str, (len(piece.rows), *piece.shape[1:])))})" for piece in run]
        return listed(items) or "none"

    return f"A has {shown(in_a)}. B has {shown(in_b)}."
