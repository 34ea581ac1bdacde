"""What a sweep or a gate asks of a meter, which may live in another process."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from ..data.bench import Conformance, Limit, Mode, Point
from ..data.request import Options, Target


@dataclass(frozen=True)
class Recipe:
    """A workload in a form that can be sent to a worker: `function(setting, **arguments)` makes it."""

    function: str  # module:name
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Target, options: Options) -> "Recipe":
        return cls(f"{__package__}.target:target_workload", {"target": target, "options": options})

    @classmethod
    def standard(cls, name: str, **options: int) -> "Recipe":
        return cls(f"{__package__}.standard:standard_workload", {"name": name, **options})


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
    """The workload cannot be measured at this length."""

    def __init__(self, limit: Limit, reason: str) -> None:
        super().__init__(limit, reason)
        self.limit, self.reason = limit, reason


class Gauge(Protocol):
    def outline(self) -> Outline: ...

    def point(self, mode: Mode, length: int) -> Point:
        """Warm up, and measure everything once."""

    def seconds(self, mode: Mode, length: int) -> float:
        """One more timing."""
