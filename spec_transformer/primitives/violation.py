"""How a check ends when it does not pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ..data.results import Picture

T = TypeVar("T")


@dataclass(eq=False)
class Violation(Exception):
    """An invariant does not hold. `seen` states the measurement, and `cause` what it proves, if anything."""

    seen: str
    cause: str = ""
    part: str | None = None  # None leaves it to be searched for
    where: tuple[str, int] | None = None  # file and line, if more exact than the part's
    spreads: bool = False  # a wrong number, which shows in every part after the faulty one
    vague: bool = False  # a symptom that many faults share, so that any other failure makes a better headline
    root: bool = False  # it explains any other failure
    numbers: tuple[float, float, float] | None = None  # what was seen, what it must equal, and the limit
    must_differ: bool = False  # the first two numbers must not be equal
    picture: Picture | None = None
    context: Any = None  # whatever the check leaves for the diagnosis


class Inapplicable(Exception):
    """The check's sentence has no meaning for this target, or on this case."""


class Unearned(Inapplicable):
    """The check ran and could not have failed: it compared the target with itself, or repeated a probe."""


class Untestable(Exception):
    """The check applies, and there is no way to run it."""


@contextmanager
def noting(**fields: Any) -> Iterator[None]:
    """Set these fields on a violation inside the block."""
    try:
        yield
    except Violation as violation:
        vars(violation).update(fields)
        raise


@contextmanager
def because(cause: str | Callable[[], str], **fields: Any) -> Iterator[None]:
    """Give a violation inside the block this cause. A function is called only then."""
    try:
        yield
    except Violation as violation:
        vars(violation).update(fields, cause=cause if isinstance(cause, str) else cause())
        raise


def fails(test: Callable[..., object], *args: Any) -> bool:
    """Whether an expectation is violated."""
    try:
        test(*args)
    except Violation:
        return True
    return False


def require(condition: object, lacking: str) -> None:
    """Leave the case, on which the check has no meaning."""
    if not condition:
        raise Inapplicable(lacking)


def required(value: T | None, lacking: str) -> T:
    """The value, if there is one and it is not empty. Otherwise leave the case."""
    if not value:
        raise Inapplicable(lacking)
    return value
