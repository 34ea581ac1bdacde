"""How a check is declared: its id, what it needs, and what it runs over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..data.case import Case
from ..data.catalogue import CATALOGUE
from ..primitives.violation import Violation
from ..subject import Subject

Test = TypeVar("Test", bound=Callable[..., None])
Ways = Callable[[Subject], Sequence[Any]]
Parts = Callable[[Subject], Sequence[Subject]]


@dataclass(frozen=True)
class Need:
    """A condition for a check to apply."""

    holds: Callable[[Subject], object]
    lacking: str = ""  # the reason to give when it does not hold; none if another check of the id then serves


@dataclass(frozen=True)
class Check:
    """One test of an invariant. Several can share an id, each for the targets or the corners that it suits."""

    id: str
    test: Callable[..., None]
    needs: tuple[Need, ...]
    over: Ways | None  # ways to call the target; the case's option picks one, and the test is given it
    on: Parts | None  # parts that are tested in place of the target
    most: int | None  # cases; three times as many at deep effort
    structural: bool  # it reads one recorded call, at the probe's sizes
    deep: bool  # it runs at deep effort only
    supplement: bool  # it can fail the invariant, and is too narrow to earn a pass

    def __call__(self, subject: Subject, case: Case) -> None:
        if self.over:
            self.test(subject, case, self.way(subject, case))
        else:
            self.test(subject, case)

    def ways(self, subject: Subject) -> Sequence[Any]:
        return self.over(subject) if self.over else [None]

    def way(self, subject: Subject, case: Case) -> Any:
        ways = self.ways(subject)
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
    over: Ways | None = None,
    on: Parts | None = None,
    most: int | None = None,
    structural: bool = False,
    deep: bool = False,
    supplement: bool = False,
) -> Callable[[Test], Test]:
    """Register a function as a Check."""

    def register(test: Test) -> Test:
        REGISTRY[id].append(Check(id, test, needs, over, on, most, structural, deep, supplement))
        return test

    return register
