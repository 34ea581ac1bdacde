"""Which keys each query reads, for targets with a window."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..subject import Inputs, Subject
from ..subject.routes import causal_if_possible, distances
from .dependence import strengths
from .sites import sites
from .trace import record

WIDEST = 96  # a wider window would need more calls than a verdict in seconds allows


@dataclass(frozen=True)
class Reach:
    """What one attention reads."""

    reads: Tensor  # (queries, keys)
    part: str | None = None

    @property
    def distances(self) -> Tensor:
        return distances(len(self.reads))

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
        """What it would read, if every query reached as far as the farthest."""
        return (self.distances <= self.back) & (-self.distances <= self.ahead)

    def in_blocks(self, size: int) -> bool:
        """Whether every query's first key is the start of a block."""
        return size > 1 and self.limited and bool((self.reads.int().argmax(-1) % size == 0).all())


def window_inputs(subject: Subject, seed: int) -> Inputs | None:
    """A sequence well past the window, if the target takes one. It is causal if the target is meant to be."""
    window = subject.profile.value("window") or 4
    case = subject.fit(replace(subject.probe, batch=1, length=3 * window + 3, seed=seed))
    if window > WIDEST or case.length <= window + 2:
        return None
    inputs = subject.draw(case)
    return causal_if_possible(subject, inputs) if subject.profile.value("causal") else inputs


def reaches(subject: Subject, inputs: Inputs) -> list[Reach]:
    """One for each self-attention, read from its weights; where those cannot be seen, one from the whole target."""
    if subject.layered:
        own = [site for site in sites(record(subject, inputs)) if site.reads_own_sequence]
        square = [site for site in own if site.is_square(inputs.length)]
        if square or subject.kind == "model":
            return [Reach((site.matrix(level=True) > 0).any(0).cpu(), site.softmax.module) for site in square]
    return [Reach((strengths(subject, inputs) > 0).any(0))]
