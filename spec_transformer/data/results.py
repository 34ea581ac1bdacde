"""What a run found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .profile import Profile

Status = Literal["pass", "fail", "xfail", "skip", "error"]
Verdict = Literal["pass", "fail", "error"]
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2}


def worst(statuses: Iterable[str]) -> Verdict:
    """A failure outranks an error, and an error a pass."""
    seen = set(statuses)
    if "fail" in seen:
        return "fail"
    return "error" if "error" in seen else "pass"


def in_any_layer(part: str) -> str:
    """The part's path without indices. The layers of a stack share their code, and so their faults."""
    return ".".join(step for step in part.split(".") if not step.isdigit())


@dataclass
class Picture:
    """Which outputs (rows) depend on which inputs (columns).

    One character a cell: `#` depends, `.` does not, `X` depends and must not, `o` must and does not.
    """

    axes: str
    expected: list[str]
    observed: list[str]


@dataclass
class Result:
    """The outcome of one check on one target. `skip` means that the check does not apply."""

    id: str
    status: Status
    part: str = ""  # the innermost faulty module's path; empty for the target itself
    reason: str = ""  # what was seen, or why the check was not run
    cause: str = ""  # why, where a measurement shows it
    cases: int = 0
    part_type: str = ""  # the part's class or function name
    file: str = ""  # where the part is defined
    line: int = 0
    case: str = ""  # the smallest failing case, as --case takes it
    picture: Picture | None = None
    follows: str = ""  # the id of the headline failure that explains this one
    arguments: dict[str, object] = field(default_factory=dict)  # constructor flags flipped to reach the failure
    script: str = ""  # source of a standalone reproducer, on request
    replay: str = ""  # the command that shows the failure again
    elsewhere: list["Result"] = field(default_factory=list)  # the same check's failures in other parts
    waiver: str = ""  # why the user accepts the failure; an xfail without one is known from the baseline
    unearned: bool = False  # a skip of a check that applies, and that could not have failed here


@dataclass
class Unchecked:
    """Something that was seen in a target and not exercised: a parameter, method, flag, part or check."""

    what: str
    why: str


@dataclass
class LineCoverage:
    """Of the target's own code, during the checks."""

    lines: int = 0
    run: int = 0
    missed: dict[str, list[int]] = field(default_factory=dict)  # by file


@dataclass
class AttentionMap:
    """One attention part's weights on one input: heads x queries x keys."""

    part: str
    weights: list[list[list[float]]]


@dataclass
class TargetReport:
    """Everything learnt about one target."""

    target: str
    kind: str = ""
    built: str = ""  # how it was constructed, as a call
    profile: Profile = field(default_factory=Profile)
    results: list[Result] = field(default_factory=list)
    error: str = ""  # why the target could not be loaded, built, called or finished
    notes: list[str] = field(default_factory=list)  # what the reader must know beside the verdict
    maps: list[AttentionMap] = field(default_factory=list)
    seconds: float = 0.0
    unchecked: list[Unchecked] = field(default_factory=list)
    coverage: LineCoverage | None = None  # None if no check ran, and in a report of 0.2.0

    @property
    def tested(self) -> bool:
        """Whether the target ran to the end, and at least one check on it came to a pass or a failure."""
        return not self.error and any(result.status in ("pass", "fail", "xfail") for result in self.results)

    @property
    def verdict(self) -> Verdict:
        statuses = [result.status for result in self.results]
        if not self.tested:
            statuses.append("error")
        return worst(statuses)


@dataclass
class Report:
    """The reports of all targets of one run."""

    targets: list[TargetReport]
    notes: list[str] = field(default_factory=list)  # about the run as a whole, such as a waiver that nothing needs
    seconds: float = 0.0

    @property
    def verdict(self) -> Verdict:
        return worst(target.verdict for target in self.targets) if self.targets else "error"
