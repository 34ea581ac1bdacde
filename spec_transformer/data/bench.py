"""What a benchmark is asked to do, and what it measured."""

from dataclasses import dataclass, field
from typing import Literal

from .results import Verdict, worst

Mode = Literal["forward", "backward", "prefill", "decode"]
MODES: dict[Mode, str] = {
    "forward": "forward",
    "backward": "forward plus backward",
    "prefill": "prefill",
    "decode": "one cached decoding step",
}
LONGEST = 2**24  # stands for "no maximum length"
GrowthClass = Literal["constant", "linear", "quadratic", "worse", "unclear"]
QUANTITIES = ("time", "memory", "flops")  # whose growth is fitted
Outcome = Literal["ok", "regression", "unclear"]
OUTCOME_VERDICTS: dict[Outcome, Verdict] = {"ok": "pass", "regression": "fail", "unclear": "error"}
Conformance = Literal["pass", "fail", "error", "unchecked"]  # the last is for what is no Transformer code
Limit = Literal["", "time budget", "memory budget", "maximum length", "out of memory", "error"]


@dataclass(frozen=True)
class BenchPlan:
    """How to measure. What is left out depends on the device."""

    lengths: tuple[int, ...] = ()  # empty means doubling lengths, as far as the budget goes
    modes: tuple[Mode, ...] = tuple(MODES)
    dtype: str | None = None
    device: str | None = None
    budget: float | None = None  # seconds for one curve
    timeout: float = 300.0  # seconds for one answer from a worker


@dataclass(frozen=True)
class Point:
    """The cost of one call at one length."""

    length: int
    seconds: float  # the median
    peak_bytes: int  # above what was held before the call
    flops: int | None = None  # None where no operator that we can count ran
    moved_bytes: int = 0  # inputs and weights once, and every allocation once
    noise: float = 0.0  # the standard error of the median, as a share of it


@dataclass(frozen=True)
class Growth:
    """Cost grows as length ** exponent, and the exponent lies between low and high."""

    exponent: float | None = None
    low: float | None = None
    high: float | None = None
    order: GrowthClass = "unclear"


@dataclass
class Curve:
    """One target in one mode, against length."""

    points: list[Point] = field(default_factory=list)
    growth: dict[str, Growth] = field(default_factory=lambda: dict.fromkeys(QUANTITIES, Growth()))
    crossover: dict[str, int] = field(default_factory=dict)  # where attention overtakes the rest, by "time", "flops"
    limit: Limit = ""  # what ended the curve early
    reason: str = ""  # the same in a sentence


@dataclass(frozen=True)
class GateResult:
    """One thing that the gate compared. The ratio is new over old."""

    mode: Mode
    quantity: str  # time, memory, time growth, memory growth or reach
    outcome: Outcome
    reason: str
    length: int | None = None
    ratio: float | None = None


@dataclass
class Measured:
    """Everything measured of one target."""

    target: str
    kind: str = ""
    built: str = ""  # how it was constructed, and the shape of its input
    conformance: Conformance = "unchecked"
    findings: list[str] = field(default_factory=list)  # why it does not conform
    curves: dict[Mode, Curve] = field(default_factory=dict)
    error: str = ""
    against: str = ""  # the target that the gate held this one to
    gate: list[GateResult] = field(default_factory=list)
    baseline: bool = False  # the old side of a gate, whose own faults do not fail the run

    @property
    def has_points(self) -> bool:
        return any(curve.points for curve in self.curves.values())

    @property
    def verdict(self) -> Verdict:
        statuses: list[str] = [OUTCOME_VERDICTS[result.outcome] for result in self.gate]
        if not self.baseline:
            statuses.append(self.conformance)
        if self.error or not self.has_points:
            statuses.append("error")
        return worst(statuses)


@dataclass(frozen=True)
class Ceilings:
    """The best rates that the device reached on a matrix product and on a copy."""

    flops_per_second: float
    bytes_per_second: float


@dataclass
class BenchReport:
    """One run of `bench`."""

    targets: list[Measured] = field(default_factory=list)
    machine: dict[str, str] = field(default_factory=dict)  # hardware, dtype and versions
    ceilings: Ceilings | None = None
    command: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return worst(target.verdict for target in self.targets) if self.targets else "error"

    @property
    def modes(self) -> list[Mode]:
        """Those in which anything was measured."""
        return [mode for mode in MODES if self.curves(mode)]

    def curves(self, mode: Mode) -> list[tuple[Measured, Curve]]:
        """The targets that have points in this mode, each with its curve."""
        return [(target, curve) for target in self.targets if (curve := target.curves.get(mode)) and curve.points]
