"""Two subjects that take the same inputs and hold the same weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from ..data.case import Case
from ..data.comparison import SIDES
from ..data.errors import NoVerdict
from ..subject import Lengths, Stream, Subject
from .matching import Matching, match
from .pieces import Piece, Usage

Group = tuple[list[Piece], list[Piece]]  # pieces of A and of B that hold the same numbers: several, if weights are tied


@dataclass(frozen=True)
class Pair:
    subjects: tuple[Subject, Subject]
    matching: Matching
    groups: list[Group]  # in A's order of use

    @property
    def precision(self) -> torch.dtype:
        """Much code computes its norms or its softmax in float32 whatever it is given, so none is held to more."""
        return min(torch.float32, self.subjects[0].dtype, key=lambda dtype: dtype.itemsize)

    def fit(self, case: Case) -> Case:
        a, b = self.subjects
        return a.fit(b.fit(a.fit(case)))

    @contextmanager
    def scaled(self, factor: float) -> Iterator[None]:
        """With all weights but the matrices scaled, and so the residual stream. A power of 2 is undone exactly."""
        chosen = [group for group in self.groups if any(piece.sort != "matrix" for piece in group[0])]
        names = {(side, piece.name) for group in chosen for side in (0, 1) for piece in group[side]}
        tensors = [self.matching.usages[side].weights[name].detach() for side, name in names if factor != 1]
        for tensor in tensors:
            tensor.mul_(factor)
        try:
            yield
        finally:
            for tensor in tensors:
                tensor.div_(factor)

    def notes(self) -> Iterator[str]:
        for side, label in enumerate(SIDES):
            if alone := [f"`{piece.name}`" for piece in self.matching.left(side) if piece.sort != "unused"]:
                more = f" and {len(alone) - 3} more" * (len(alone) > 3)
                yield f"Only {label} has {', '.join(alone[:3])}{more}."
            for group in (group for group in self.groups if len(set(group[side])) > len(set(group[1 - side]))):
                names = " and ".join(f"`{piece}`" for piece in list(dict.fromkeys(group[side]))[:3])
                yield f"{SIDES[1 - side]} ties what {label} keeps apart as {names}. These were given equal numbers."


def pair_up(a: Subject, b: Subject, mapping: Mapping[str, str]) -> Pair:
    """Give B the weights of A. Both must be copies that the caller owns."""
    subjects = _on_common_ground(a, b)
    matching = match(Usage(a), Usage(b), mapping)
    groups = _groups(matching)
    for group in groups:
        source = group[0][0].of(matching.usages[0].weights)
        for usage, pieces in zip(matching.usages, group, strict=True):
            for piece in pieces:
                piece.of(usage.weights).copy_(source)
    return Pair(subjects, matching, groups)


def _groups(matching: Matching) -> list[Group]:
    groups: list[Group] = []
    for link in sorted(matching.links, key=lambda link: link.a.use.index if link.a.use else -1):
        touched = [group for group in groups if link.a in group[0] or link.b in group[1]]
        groups = [group for group in groups if not any(group is other for other in touched)]
        one, other = ([piece for group in touched for piece in group[side]] for side in (0, 1))
        groups.insert(0 if touched else len(groups), ([*one, link.a], [*other, link.b]))
    return groups


def _on_common_ground(a: Subject, b: Subject) -> tuple[Subject, Subject]:
    """Both, narrowed to the inputs that both accept."""
    if (a.kind == "attention-function") != (b.kind == "attention-function") or a.headed != b.headed:
        raise NoVerdict(f"A is of the kind {a.kind} and B of the kind {b.kind}, which take other inputs.")
    needs_memory = a.needs_memory or b.needs_memory
    if needs_memory and not (a.memory and b.memory):
        raise NoVerdict(
            f"Only {SIDES[b.needs_memory]} takes a second sequence. Compare parts that take the same inputs."
        )
    for name in a.fixed.keys() & b.fixed.keys():
        if a.fixed[name] != b.fixed[name]:
            raise NoVerdict(f"A needs {name}={a.fixed[name]} and B needs {b.fixed[name]}, so no case suits both.")
    first, second = (
        replace(
            subject,
            stream=_stream(a.stream, b.stream),
            memory=a.memory and b.memory and _stream(a.memory, b.memory),
            needs_memory=needs_memory,
            lengths=_lengths(a.lengths, b.lengths),
            memory_lengths=_lengths(a.memory_lengths, b.memory_lengths),
            fixed={**a.fixed, **b.fixed},
        )
        for subject in (a, b)
    )
    return first, second


def _stream(a: Stream, b: Stream) -> Stream:
    tokens = tuple(sorted({*a.tokens} & {*b.tokens}))
    if (len(tokens) < 2 and (a.tokens or b.tokens)) or (a.width and b.width and a.width != b.width):
        one, other = ("tokens" if stream.tokens else f"{stream.width} features" for stream in (a, b))
        raise NoVerdict(f"A takes {one} and B takes {other}. Build them alike, with --arg-a and --arg-b NAME=VALUE.")
    return Stream(tokens, a.width or b.width)


def _lengths(a: Lengths, b: Lengths) -> Lengths:
    step = math.lcm(a.step, b.step)
    both = Lengths(math.ceil(max(a.least, b.least) / step) * step, min(a.most, b.most), step)
    if both.least > both.most:
        raise NoVerdict(
            f"A takes lengths from {a.least} to {a.most} and B from {b.least} to {b.most}: none suits both."
        )
    return both
