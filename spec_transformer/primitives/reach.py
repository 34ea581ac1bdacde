"""Which keys each query reads, for targets with a window."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..subject import Inputs, Subject
from .dependence import strengths
from .sites import sites
from .trace import record

WIDEST = 96  # a wider window would need more calls than a verdict in seconds allows


@dataclass(frozen=True)
class Reach:
    reads: Tensor  # (queries, keys)
    part: str | None = None

    @property
    def distances(self) -> Tensor:
        positions = torch.arange(len(self.reads))
        return positions[:, None] - positions

    @property
    def back(self) -> int:
        return int(self.distances[self.reads].max()) if self.reads.any() else 0

    @property
    def ahead(self) -> int:
        return int(-self.distances[self.reads].min()) if self.reads.any() else 0

    @property
    def limited(self) -> bool:
        return self.back < len(self.reads) - 1

    @property
    def band(self) -> Tensor:
        return (self.distances <= self.back) & (-self.distances <= self.ahead)

    def in_blocks(self, size: int) -> bool:
        """Whether every query's first key is the start of a block."""
        return size > 1 and self.limited and bool((self.reads.int().argmax(-1) % size == 0).all())


def window_inputs(subject: Subject, seed: int) -> Inputs | None:
    """A sequence well past the window, if the target takes one."""
    window = subject.profile.value("window") or 4
    case = subject.fit(replace(subject.probe, batch=1, length=3 * window + 3, seed=seed))
    return subject.draw(case) if window + 2 < case.length and window <= WIDEST else None


def reaches(subject: Subject, inputs: Inputs) -> list[Reach]:
    """One for each self-attention, read from its weights; where those cannot be seen, one from the whole target."""
    if subject.kind in ("layer", "model"):
        seen = [(site, site.matrix(level=True)) for site in sites(record(subject, inputs)) if "x" in site.keys.sources]
        square = (inputs.length, inputs.length)
        found = [Reach((w > 0).any(0).cpu(), site.softmax.module) for site, w in seen if w.shape[1:] == square]
        if found or subject.kind == "model":
            return found
    return [Reach((strengths(subject, inputs) > 0).any(0))]
