"""What a comparison of two targets found."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .errors import unknown
from .request import Options
from .results import Result, TargetReport, Verdict, worst

ASPECTS = ("forward", "backward", "cached")
SIDES = ("A", "B")


def parse_aspects(options: Options, only: str | Iterable[str]) -> Options:
    """The options, narrowed to the aspects that are named one by one or with commas between them."""
    words = {word.strip() for text in ([only] if isinstance(only, str) else only) for word in text.split(",")}
    for word in words.difference(ASPECTS):
        raise unknown("aspect", word, ASPECTS)
    return replace(options, only=tuple(aspect for aspect in ASPECTS if aspect in words))


@dataclass(frozen=True)
class Match:
    """A weight of each target, or some of its rows, that were given the same numbers."""

    a: str
    b: str
    by: str  # mapping, name or order


@dataclass
class Comparison:
    targets: list[TargetReport]  # A and B, with their profiles and no results
    weights: list[Match] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # one for each aspect; a divergence is placed in A
    counterpart: Result | None = None  # the divergence, placed in B
    notes: list[str] = field(default_factory=list)
    error: str = ""
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        statuses: list[str] = [result.status for result in self.results]
        return worst([*statuses, "error"] if self.error or "pass" not in statuses else statuses)

    @property
    def divergence(self) -> Result | None:
        return next((result for result in self.results if result.status == "fail"), None)
