"""What a sweep or a gate asks of a meter, which may live in another process."""

from dataclasses import dataclass
from typing import Protocol

from ..data.bench import Conformance, Limit, Mode, Point
from ..data.request import Options, Target


@dataclass(frozen=True)
class TargetRecipe:
    """Tells a worker to measure a user's target."""

    target: Target
    options: Options


@dataclass(frozen=True)
class StandardRecipe:
    """Tells a worker to measure an entry of the standard comparison."""

    name: str
    heads: int | None = None  # by default, enough to keep the device busy


Recipe = TargetRecipe | StandardRecipe


@dataclass(frozen=True)
class Outline:
    """What is known of a workload before anything is measured."""

    built: str
    modes: tuple[Mode, ...]
    lengths: range  # those that the workload is known to accept
    cuda: bool
    free_bytes: int
    conformance: Conformance
    findings: list[str]


class Ended(Exception):
    """The workload cannot be measured at this length, so its curve ends."""

    def __init__(self, limit: Limit, reason: str) -> None:
        super().__init__(limit, reason)
        self.limit = limit
        self.reason = reason


class Gauge(Protocol):
    """A meter in this process or in a worker. Both measurements may raise `Ended`."""

    def outline(self) -> Outline: ...

    def point(self, mode: Mode, length: int) -> Point:
        """Warm up, and measure everything once."""

    def seconds(self, mode: Mode, length: int) -> float:
        """One more timing."""
