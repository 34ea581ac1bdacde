"""How a check is declared: its id, what it needs, and what it runs over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..data.case import Case
from ..data.catalogue import CATALOGUE
from ..primitives.violation import Inapplicable, Violation
from ..subject import Subject

F = TypeVar("F", bound=Callable[..., None])


@dataclass(frozen=True)
class Need:
    lacking: str  # the reason to give when it does not hold
    holds: Callable[[Subject], object]


@dataclass(frozen=True)
class Check:
    """One test of an invariant. Several can share an id, each for the targets that it suits."""

    id: str
    test: Callable[..., None]
    needs: tuple[Need, ...]
    over: Callable[[Subject], Sequence[Any]] | None  # ways to call the target; the case's option picks one
    on: Callable[[Subject], Sequence[Subject]] | None  # parts that are tested in place of the target
    most: int | None  # cases; three times as many at deep effort
    structural: bool  # it reads one recorded call, at the probe's sizes
    deep: bool

    def __call__(self, subject: Subject, case: Case) -> None:
        self.test(subject, case, *([self.way(subject, case)] if self.over else []))

    def way(self, subject: Subject, case: Case) -> Any:
        ways = self.over(subject) if self.over else [None]
        return ways[case.option % len(ways)]

    def violation(self, subject: Subject, case: Case) -> Violation | None:
        try:
            self(subject, case)
        except Violation as violation:
            return violation
        return None


REGISTRY: dict[str, list[Check]] = {id: [] for id in CATALOGUE}


def check(
    id: str,
    *needs: Need,
    over: Callable[[Subject], Sequence[Any]] | None = None,
    on: Callable[[Subject], Sequence[Subject]] | None = None,
    most: int | None = None,
    structural: bool = False,
    deep: bool = False,
) -> Callable[[F], F]:
    def register(test: F) -> F:
        REGISTRY[id].append(Check(id, test, needs, over, on, most, structural, deep))
        return test

    return register


def require(condition: object, lacking: str) -> None:
    """Leave the case, on which the check has no meaning."""
    if not condition:
        raise Inapplicable(lacking)
