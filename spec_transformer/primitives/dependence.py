"""Dependence: which outputs may, and must, move when an input changes."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..data.results import Picture
from ..data.text import capitalised
from ..subject import Inputs, Subject
from ..subject.copies import set_to
from ..subject.modules import weights
from .agreement import expect_same, place, worst
from .tolerance import MULTIPLE, floor, gap
from .violation import Violation

RETRIES = 3  # further changes that are tried before an output counts as unmoved
CELLS = {(False, False): ".", (False, True): "X", (True, False): "o", (True, True): "#"}  # (expected, observed)


def movement(before: Tensor, after: Tensor, axes: int = 2) -> Tensor:
    """The largest change at each place of the leading axes."""
    return gap(before, after).flatten(axes).amax(-1)


def faintest(subject: Subject, out: Tensor) -> float:
    """The smallest change that counts as influence. In 16 bits one key among many moves an output by an ulp or so."""
    return 0.0 if subject.half else floor(out, subject.dtype)


class Influence:
    """What a change of the inputs does to the output. `change` gives another change for each number."""

    def __init__(
        self, subject: Subject, inputs: Inputs, change: Callable[[int], Inputs], what: str, before: Tensor | None = None
    ) -> None:
        self.subject, self.inputs, self.change, self.what = subject, inputs, change, what
        self.before = subject(inputs) if before is None else before
        self.after = subject(change(0))

    def _rows(self, at: Tensor) -> Tensor:
        return (at.any(1, keepdim=True) if self.subject.pooled else at).cpu()

    def expect_still(self, at: Tensor) -> None:
        """None of these outputs moves."""
        expect_same(self.subject, self.inputs, self.after, self.before, f"{self.what} moved {{place}}", self._rows(at))

    def expect_moved(self, at: Tensor) -> None:
        """Each of these outputs moves, on this change or on one of a few more."""
        still, least = self._rows(at), faintest(self.subject, self.before)
        for attempt in range(1 + RETRIES):
            after = self.subject(self.change(attempt)) if attempt else self.after
            moved = movement(self.before, after, at.ndim)
            if (broken := still & (moved == torch.inf)).any():  # a NaN is no influence
                expect_same(self.subject, self.inputs, after, self.before, f"{self.what} moved {{place}}", broken)
            still = still & (moved <= least)
            if not still.any():
                return
        if self._moves_under_smaller_weights(still):
            return
        index = worst(still.int())
        numbers = self.before[index].flatten()[0].item(), after[index].flatten()[0].item(), least
        seen = f"{capitalised(self.what)} did not move {place(index, still.shape)}."
        raise Violation(seen, numbers=numbers, must_differ=True, vague=True)

    def _moves_under_smaller_weights(self, at: Tensor) -> bool:
        """The weights that we drew can saturate a softmax, so that a key counts for less than rounding."""
        matrices = [weight for weight in weights(self.subject.obj).values() if weight.ndim > 1]
        if not matrices:
            return False
        with set_to({weight: weight.detach() / 2 for weight in matrices}):
            before, after = self.subject(self.inputs), self.subject(self.change(0))
        moved = movement(before, after, at.ndim)[at]
        return bool(((moved > MULTIPLE * faintest(self.subject, before)) & moved.isfinite()).all())


def influence(
    subject: Subject, inputs: Inputs, where: Tensor, what: str, memory: bool = False, before: Tensor | None = None
) -> Influence:
    """The influence of the content at the positions `where`."""
    return Influence(subject, inputs, lambda seed: subject.redraw(inputs, where, memory, seed), what, before)


def everywhere(inputs: Inputs, memory: bool = False) -> Tensor:
    return torch.ones(inputs.batch, inputs.length_of(memory), dtype=torch.bool)


def positions(inputs: Inputs, memory: bool = False) -> Tensor:
    """(B, T): each position's index."""
    return torch.arange(inputs.length_of(memory)).expand(inputs.batch, -1)


def first_sample(inputs: Inputs, memory: bool = False) -> Tensor:
    return everywhere(inputs, memory) & (torch.arange(inputs.batch) == 0)[:, None]


def strengths(subject: Subject, inputs: Inputs, memory: bool = False) -> Tensor:
    """How far each position of the input moves each output, beyond rounding: (B, outputs, inputs)."""
    before = subject(inputs)
    columns = [
        movement(before, subject(subject.redraw(inputs, positions(inputs, memory) == key, memory)))
        for key in range(inputs.length_of(memory))
    ]
    moved = torch.stack(columns, dim=-1)
    return moved.where(moved > MULTIPLE * faintest(subject, before), 0.0)


def picture(expected: Tensor, observed: Tensor, axes: str = "rows: outputs, columns: inputs") -> Picture:
    """Of two boolean matrices."""

    def rows(got: Tensor) -> list[str]:
        pairs = torch.stack([expected, got], dim=-1).tolist()
        return ["".join(CELLS[due, seen] for due, seen in row) for row in pairs]

    return Picture(axes, rows(expected), rows(observed))
