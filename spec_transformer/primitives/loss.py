"""Reading a language model's loss: which logits it scores against which label."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..subject import Inputs, Refused, Subject
from ..subject.convention import float_tensors

SHIFTS = (1, 0, 2, -1)


def loss_of(subject: Subject, inputs: Inputs, labels: Tensor) -> float:
    scalars = [
        tensor for tensor in float_tensors(subject.run(replace(inputs, labels=labels)).raw) if tensor.numel() == 1
    ]
    if not scalars:
        raise Refused("given labels, it returns no loss")
    return scalars[0].item()


def token_losses(logits: Tensor, labels: Tensor, shift: int) -> tuple[Tensor, Tensor]:
    """Per label: the cross-entropy of the logits `shift` places before it, and whether there are any."""
    scored = torch.arange(labels.size(1), device=labels.device) - shift
    exists = ((scored >= 0) & (scored < labels.size(1))).expand_as(labels)
    losses = -logits.double().log_softmax(-1).roll(shift, 1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    return losses * exists, exists


@dataclass(frozen=True)
class Scoring:
    """How the loss answers when one label changes. Unlike the loss, this is blind to smoothing and side terms."""

    logits: Tensor
    labels: Tensor
    loss: float
    changed: list[Tensor]
    answers: Tensor
    rounding: float

    def expected(self, shift: int) -> Tensor:
        usual = token_losses(self.logits, self.labels, shift)[0].sum()
        return torch.stack([token_losses(self.logits, labels, shift)[0].sum() - usual for labels in self.changed]).cpu()

    def weight(self, shift: int) -> float:
        """What one token counts for in the loss."""
        expected = self.expected(shift)
        return float(expected @ self.answers / (expected @ expected).clamp(min=1e-300))

    def misfit(self, shift: int) -> float:
        weight = self.weight(shift)
        return float((self.answers - weight * self.expected(shift)).abs().max()) if weight > 0 else torch.inf

    def fits(self, shift: int) -> bool:
        return self.misfit(shift) <= self.rounding


def scoring(subject: Subject, inputs: Inputs, seed: int) -> Scoring:
    generator = torch.Generator().manual_seed(seed)
    labels = subject.stream.other_than(inputs.x, generator)
    others = subject.stream.other_than(labels, generator)
    spots = dict.fromkeys(
        (i % inputs.batch, position % inputs.length) for i, position in enumerate((0, 1, 2, -2, -1, 0, -1))
    )
    changed = []
    for spot in spots:
        changed.append(labels.clone())
        changed[-1][spot] = others[spot]
    loss = loss_of(subject, inputs, labels)
    answers = torch.tensor([loss_of(subject, inputs, other) - loss for other in changed], dtype=torch.float64)
    return Scoring(subject(inputs), labels, loss, changed, answers, 16 * torch.finfo(subject.dtype).eps * abs(loss))


def with_ignored(found: Scoring, shift: int, label: int, ignored: Tensor) -> tuple[Tensor, float, float]:
    """Labels with some set to `label`, the loss if those are left out, and the loss if they count as tokens."""
    labels = found.labels.masked_fill(ignored.to(found.labels.device), label)
    usual, exists = token_losses(found.logits, found.labels, shift)
    uniform = -found.logits.double().log_softmax(-1).roll(shift, 1).mean(-1) * exists
    weight, count = found.weight(shift), int(exists.sum())
    summed = weight * count > 2 or (count <= 2 and abs(weight - 1) < abs(weight * count - 1))
    smoothing = 1 - weight * (1 if summed else count)
    smoothing = smoothing if smoothing > 0.005 else 0.0

    def total(losses: Tensor, kept: Tensor) -> float:
        mixed = ((1 - smoothing) * losses + smoothing * uniform)[kept]
        return float(mixed.sum() if summed else mixed.mean())

    side_terms = found.loss - total(usual, exists)
    counted = token_losses(found.logits, labels, shift)[0]
    return labels, side_terms + total(usual, exists & (labels != label)), side_terms + total(counted, exists)
