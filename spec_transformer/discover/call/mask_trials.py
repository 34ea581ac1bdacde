"""Trying one form of mask on a target.

Every sample gets the same mask here. That finds the convention even where masks land on the wrong sample, and
leaves that fault to the checks.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...data.names import says
from ...primitives.dependence import movement, positions
from ...primitives.probing import probe_inputs
from ...subject import Inputs, Port, Subject
from .search import alike, attempt, distance

WEAKENING = 20  # a key counts as hidden if it loses this factor of its influence; whether it loses all is a check


@dataclass(frozen=True)
class Trial:
    port: Port
    hides: bool  # what it hides loses most of its influence, and what it keeps does not
    neutral: bool  # hiding nothing changes nothing
    acts: bool  # hiding something changes something
    exact: bool  # neutral to the last digits

    @property
    def good(self) -> bool:
        return self.hides and self.neutral

    @property
    def masks_something(self) -> bool:
        """Booleans that change nothing when they hide nothing, and something otherwise, are a mask by any name."""
        return self.neutral and self.acts and self.port.meaning in ("true=keep", "true=hide")

    @property
    def rank(self) -> tuple[bool, ...]:
        return self.good, self.neutral and self.acts, self.hides, self.neutral


class Prober:
    """Tries ports on one of the two sequences. A trial is None if the target raises."""

    def __init__(self, subject: Subject, memory: bool) -> None:
        self.subject, self.memory = subject, memory
        self.inputs = probe_inputs(subject, cross=memory)
        self.keys = positions(self.inputs, memory)
        self.plain = subject(self.inputs)
        self.trials: dict[Port, Trial | None] = {}

    def __call__(self, port: Port) -> Trial | None:
        if port not in self.trials:
            self.trials[port] = self._try(port)
        return self.trials[port]

    def _try(self, port: Port) -> Trial | None:
        subject, last = self.subject, self.keys.size(1) - 1
        hidden = last if port.right_only else min(2, last)
        keep = self.keys != hidden
        unmasked, masked = self.inputs.unmasked_by(port), self.inputs.masked(port, keep)
        if (idle := attempt(subject, unmasked)) is None or (out := attempt(subject, masked)) is None:
            return None
        required = any(slot.name in subject.convention.fillers for slot in port.slots)  # so `plain` had it too
        neutral = alike(idle, self.plain) or (required and bool(idle.isfinite().all()))
        if not neutral and self._replaces_look_ahead(port):
            return self._try(replace(port, replaces_causal=True))
        usual = self._influence(hidden, unmasked, idle, keep)
        leak, kept = self._influence(hidden, masked, out, keep), self._influence(0, masked, out, keep)
        # A causal target reads its last key from no other position, so there the usual influence is 0.
        hides = leak <= usual / WEAKENING < torch.inf and 0 < kept < torch.inf and (usual > 0 or port.right_only)
        exact = distance(idle, self.plain) <= 64 * torch.finfo(subject.precision).eps
        return Trial(port, hides, neutral, acts=not alike(out, idle), exact=exact)

    def _replaces_look_ahead(self, port: Port) -> bool:
        """Whether the target is causal unless it is given this mask. One that states it is causal has to stay so."""
        must_combine = self.subject.facts.get("causal") is True or says("padding", port.name)
        if must_combine or self.memory or not port.per_query:
            return False
        out = attempt(self.subject, self.inputs.unmasked_by(replace(port, replaces_causal=True)))
        return out is not None and alike(out, self.plain)

    def _influence(self, key: int, inputs: Inputs, before: Tensor, keep: Tensor) -> float:
        """How far one key moves the other real positions."""
        after = attempt(self.subject, self.subject.redraw(inputs, self.keys == key, self.memory))
        if after is None or after.shape != before.shape:
            return torch.inf
        moved = movement(before, after)
        return (moved if self.memory or self.subject.pooled else moved[keep & (self.keys != key)]).max().item()
