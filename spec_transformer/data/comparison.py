"""What a comparison of two targets found."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .config import split_words
from .errors import unknown
from .request import Options
from .results import Result, TargetReport, Verdict, worst

ASPECTS = ("forward", "backward", "cached")
SIDES = ("A", "B")


def parse_aspects(options: Options, only: str | Iterable[str]) -> Options:
    """The options, narrowed to the aspects that are named one by one or with commas between them."""
    words = split_words(only)
    for word in words:
        if word not in ASPECTS:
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
    """One run of `compare`."""

    targets: list[TargetReport]  # A and B, with their profiles and no results
    weights: list[Match] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)  # one for each aspect; a divergence is placed in A
    counterpart: Result | None = None  # the divergence, placed in B
    notes: list[str] = field(default_factory=list)
    error: str = ""
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        """Agreement needs an aspect that passed."""
        statuses = [result.status for result in self.results]
        if self.error or "pass" not in statuses:
            statuses.append("error")
        return worst(statuses)

    @property
    def divergence(self) -> Result | None:
        return next((result for result in self.results if result.status == "fail"), None)
