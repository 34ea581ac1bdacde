"""How a check ends when it does not pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..data.results import Picture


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


@contextmanager
def because(cause: str | Callable[[], str]) -> Iterator[None]:
    """Give a violation inside the block this cause. A function is called only then."""
    try:
        yield
    except Violation as violation:
        violation.cause = cause if isinstance(cause, str) else cause()
        raise


@contextmanager
def vaguely() -> Iterator[None]:
    """Mark a violation inside the block as a symptom that many faults share."""
    try:
        yield
    except Violation as violation:
        violation.vague = True
        raise


class Inapplicable(Exception):
    """The check's sentence has no meaning for this target, or on this case."""


class Untestable(Exception):
    """The check applies, and there is no way to run it."""
