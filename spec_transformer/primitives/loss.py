"""Reading a language model's loss: which logits it scores against which label."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..subject import Inputs, Refused, Subject
from ..subject.modules import attributes
from ..subject.nested import float_tensors
from .tolerance import widened
from .violation import require

CHANGED_POSITIONS = (0, 1, 2, -2, -1, 0, -1)  # both ends, where a shift shows, dealt to the samples in turn
LEAST_SMOOTHING = 0.005  # a smaller estimate is the error of the measurement


def loss_of(subject: Subject, inputs: Inputs, labels: Tensor) -> Tensor:
    """The scalar that the target returns for these labels, or else stores in an attribute, on the CPU."""
    held = attributes(subject.obj)
    returned = subject.run(replace(inputs, labels=labels.to(subject.device))).raw
    stored = [value for name, value in attributes(subject.obj).items() if value is not held.get(name)]
    scalars = [tensor for tensor in float_tensors([returned, stored]) if tensor.numel() == 1]
    if not scalars:
        raise Refused("given labels, it returns no loss")
    return scalars[0].detach().cpu().reshape(())


class Ignoring(NamedTuple):
    labels: Tensor  # with some set to the label that is to be ignored
    left_out: float  # the loss if those are left out
    counted: float  # the loss if they count as tokens


@dataclass(frozen=True)
class Scoring:
    """How the loss answers when one label changes. Unlike the loss, this is blind to smoothing and side terms."""

    log_probabilities: Tensor
    labels: Tensor
    loss: float
    changed: list[Tensor]  # the labels, each time with another one changed
    answers: Tensor  # how far the loss moved each time
    rounding: float

    def fits(self, shift: int) -> bool:
        """Whether position t is scored against label t + shift."""
        weight = self._weight(shift)
        return weight > 0 and float((self.answers - weight * self._expected(shift)).abs().max()) <= self.rounding

    def ignoring(self, shift: int, label: int, where: Tensor) -> Ignoring:
        """What the loss should be, with the labels `where` set to `label`."""
        labels = self.labels.masked_fill(where, label)
        scored = self._scored(shift)
        summed, smoothing = self._reduction(shift)
        uniform = -self.log_probabilities.roll(shift, 1).mean(-1)

        def total(labels: Tensor, kept: Tensor) -> float:
            losses = ((1 - smoothing) * self._losses(labels, shift) + smoothing * uniform)[kept]
            return float(losses.sum() if summed else losses.mean())

        side_terms = self.loss - total(self.labels, scored)
        left_out = total(self.labels, scored & (labels != label))
        return Ignoring(labels, side_terms + left_out, side_terms + total(labels, scored))

    def _reduction(self, shift: int) -> tuple[bool, float]:
        """Whether the loss is a sum, and its label smoothing.

        A token counts 1 in a sum and 1 / count in a mean. Smoothing takes its share of that.
        """
        weight, count = self._weight(shift), int(self._scored(shift).sum())
        summed = weight * count > 2 if count > 2 else abs(weight - 1) < abs(weight * count - 1)
        smoothing = 1 - (weight if summed else weight * count)
        return summed, smoothing if smoothing > LEAST_SMOOTHING else 0.0

    def _scored(self, shift: int) -> Tensor:
        """Per label: whether there are logits `shift` places before it."""
        source = torch.arange(self.labels.size(1)) - shift
        return ((source >= 0) & (source < self.labels.size(1))).expand_as(self.labels)

    def _losses(self, labels: Tensor, shift: int) -> Tensor:
        """Per label: the cross-entropy of those logits."""
        picked = self.log_probabilities.roll(shift, 1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
        return -picked * self._scored(shift)

    def _expected(self, shift: int) -> Tensor:
        """The answers of a plain sum of cross-entropies."""
        usual = self._losses(self.labels, shift).sum()
        return torch.stack([self._losses(labels, shift).sum() - usual for labels in self.changed])

    def _weight(self, shift: int) -> float:
        """What one token counts for in the loss, by least squares."""
        expected = self._expected(shift)
        return float(expected @ self.answers / (expected @ expected).clamp(min=torch.finfo(torch.float64).tiny))


def scoring(subject: Subject, inputs: Inputs, seed: int) -> Scoring:
    generator = torch.Generator().manual_seed(seed)
    labels = subject.stream.other_than(inputs.x.cpu(), generator)
    others = subject.stream.other_than(labels, generator)
    spots = [(turn % inputs.batch, position % inputs.length) for turn, position in enumerate(CHANGED_POSITIONS)]
    changed = []
    for spot in dict.fromkeys(spots):
        changed.append(labels.clone())
        changed[-1][spot] = others[spot]
    loss = loss_of(subject, inputs, labels)
    dtype = loss.dtype if subject.dtype.itemsize < 4 else subject.dtype  # 16-bit models often score in float32
    require(dtype.itemsize >= 4, "a loss in 16 bits is too coarse to show what one label adds")
    answers = widened(torch.stack([loss_of(subject, inputs, other) for other in changed])) - loss.item()
    rounding = 16 * torch.finfo(dtype).eps * abs(loss.item())  # 8 steps, for each of the two losses in an answer
    return Scoring(widened(subject(inputs)).log_softmax(-1), labels, loss.item(), changed, answers, rounding)
