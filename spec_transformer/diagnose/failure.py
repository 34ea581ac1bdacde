"""A check that failed, which diagnosis then sharpens."""

from dataclasses import dataclass
from typing import Any

from ..checks import Check
from ..data.case import Case
from ..primitives.graph import Node
from ..primitives.violation import Violation
from ..subject import Subject

LARGEST_PICTURE = 24  # positions
LONGEST = 140  # past this, a map of what reads what takes too many calls


@dataclass(frozen=True)
class Failure:
    check: Check
    subject: Subject  # the target, or the part that the check ran on
    case: Case
    violation: Violation

    @property
    def way(self) -> Any:
        """How the target was called: a port, a route or a schedule, as the check's `over` gives them."""
        return self.check.way(self.subject, self.case)

    @property
    def drawable(self) -> bool:
        return self.case.length <= LARGEST_PICTURE

    def blame(self, node: Node, cause: str = "") -> None:
        """Place it at the line that made this node."""
        self.violation.cause = cause or self.violation.cause
        self.violation.part, self.violation.where = node.module, node.where
