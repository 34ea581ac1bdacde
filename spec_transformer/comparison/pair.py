"""Two subjects that take the same inputs and hold the same weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ..data.case import Case
from ..data.comparison import SIDES
from ..data.errors import NoVerdict
from ..subject import Inputs, Lengths, Stream, Subject
from .matching import Matching, match
from .pieces import Piece, Usage, quoted

MOST_NAMED = 3  # weights in a note


class Group(NamedTuple):
    """The pieces of A and of B that hold the same numbers. A side has several where either ties its weights."""

    a: list[Piece]
    b: list[Piece]


@dataclass(frozen=True)
class Pair:
    subjects: tuple[Subject, Subject]
    matching: Matching
    groups: list[Group]  # in A's order of use
    giver: int | None  # the side whose weights both hold, unless each has kept its own

    @property
    def a(self) -> Subject:
        return self.subjects[0]

    @property
    def precision(self) -> torch.dtype:
        """Much code computes its norms or its softmax in float32 whatever it is given, so none is held to more."""
        return min(torch.float32, *(subject.precision for subject in self.subjects), key=lambda dtype: dtype.itemsize)

    def given(self, both: Sequence[Inputs]) -> Iterator[tuple[Subject, Inputs]]:
        """Each subject with its own inputs."""
        return zip(self.subjects, both, strict=True)

    def fit(self, case: Case) -> Case:
        """The nearest case that both accept. B may move the head size, so A is asked again."""
        a, b = self.subjects
        return a.fit(b.fit(a.fit(case)))

    @contextmanager
    def scaled(self, factor: float) -> Iterator[None]:
        """With all weights but the matrices scaled, and so the residual stream. A power of 2 is undone exactly."""
        groups = [group for group in self.groups if any(piece.kind != "matrix" for piece in group.a)]
        tensors = []
        for side, usage in enumerate(self.matching.usages):
            names = {piece.name for group in groups for piece in group[side]}
            tensors += [usage.weights[name].detach() for name in names if factor != 1]
        for tensor in tensors:
            tensor.mul_(factor)
        try:
            yield
        finally:
            for tensor in tensors:
                tensor.div_(factor)

    def notes(self) -> Iterator[str]:
        """Where the weights of the two are not one for one."""
        if self.giver is None:
            yield self._own_weights()
        for side, label in enumerate(SIDES):
            if alone := [piece.name for piece in self.matching.unpaired(side) if piece.kind != "unused"]:
                yield f"Only {label} has {quoted(alone, MOST_NAMED)}."
            for group in self.groups:
                own = list(dict.fromkeys(group[side]))
                if self.giver is not None and len(own) > len(set(group[1 - side])):
                    apart = f"{label} keeps apart as {quoted(own, MOST_NAMED)}"
                    yield f"{SIDES[1 - side]} ties what {apart}. These were given equal numbers."

    def _own_weights(self) -> str:
        held_a, held_b = (usage.weights for usage in self.matching.usages)
        links = self.matching.links
        unlike = [link.a for link in links if not torch.equal(link.a.of(held_a), link.b.of(held_b))]
        if not unlike:
            return f"Each side kept its own weights, and all {len(links)} pairs are equal."
        return (
            f"Each side kept its own weights. {len(unlike)} of {len(links)} pairs differ: {quoted(unlike, MOST_NAMED)}."
        )


def pair_up(a: Subject, b: Subject, mapping: Mapping[str, str], giver: int | None = 0) -> Pair:
    """Pair the weights, and give those of side `giver` to the other. With None, each side keeps its own.

    Both must be copies that the caller owns.
    """
    _require_like_inputs(a, b)
    subjects = _narrowed(a, b)
    matching = match(Usage(a), Usage(b), mapping)
    groups = _groups(matching)
    if giver is not None:
        for group in groups:
            numbers = group[giver][0].of(matching.usages[giver].weights)
            for usage, pieces in zip(matching.usages, group, strict=True):
                for piece in pieces:
                    piece.of(usage.weights).copy_(numbers)
    return Pair(subjects, matching, groups, giver)


def _groups(matching: Matching) -> list[Group]:
    """The links, merged wherever they share a piece. A merged group goes first, as does the embedding that it holds."""
    groups: list[Group] = []
    for link in sorted(matching.links, key=lambda link: link.a.use.index if link.a.use else -1):
        tied = [group for group in groups if link.a in group.a or link.b in group.b]
        merged = Group(
            [piece for group in tied for piece in group.a] + [link.a],
            [piece for group in tied for piece in group.b] + [link.b],
        )
        if tied:
            groups = [merged, *(group for group in groups if group not in tied)]
        else:
            groups.append(merged)
    return groups


def _require_like_inputs(a: Subject, b: Subject) -> None:
    if (a.kind == "attention-function") != (b.kind == "attention-function") or a.headed != b.headed:
        raise NoVerdict(f"A is of the kind {a.kind} and B of the kind {b.kind}, which take other inputs.")
    for label, own, other in (("A", a, b), ("B", b, a)):
        if own.needs_memory and not other.memory:
            raise NoVerdict(f"Only {label} takes a second sequence. Compare parts that take the same inputs.")
    for name in a.fixed.keys() & b.fixed.keys():
        if a.fixed[name] != b.fixed[name]:
            raise NoVerdict(f"A needs {name}={a.fixed[name]} and B needs {b.fixed[name]}, so no case suits both.")


def _narrowed(a: Subject, b: Subject) -> tuple[Subject, Subject]:
    """Both, narrowed to the inputs that both accept."""

    def narrow(subject: Subject) -> Subject:
        return replace(
            subject,
            stream=_common_stream(a.stream, b.stream),
            memory=_common_stream(a.memory, b.memory) if a.memory and b.memory else None,
            needs_memory=a.needs_memory or b.needs_memory,
            lengths=_common_lengths(a.lengths, b.lengths),
            memory_lengths=_common_lengths(a.memory_lengths, b.memory_lengths),
            fixed={**a.fixed, **b.fixed},
        )

    return narrow(a), narrow(b)


def _common_stream(a: Stream, b: Stream) -> Stream:
    tokens = tuple(sorted(set(a.tokens) & set(b.tokens)))
    too_few_tokens = (a.tokens or b.tokens) and len(tokens) < 2
    unlike_widths = a.width and b.width and a.width != b.width
    if too_few_tokens or unlike_widths:
        one, other = ("tokens" if stream.tokens else f"{stream.width} features" for stream in (a, b))
        raise NoVerdict(f"A takes {one} and B takes {other}. Build them alike, with --arg-a and --arg-b NAME=VALUE.")
    return Stream(tokens, a.width or b.width)


def _common_lengths(a: Lengths, b: Lengths) -> Lengths:
    step = math.lcm(a.step, b.step)
    least = math.ceil(max(a.least, b.least) / step) * step
    most = min(a.most, b.most)
    if least > most:
        raise NoVerdict(
            f"A takes lengths from {a.least} to {a.most} and B from {b.least} to {b.most}: none suits both."
        )
    return Lengths(least, most, step)
