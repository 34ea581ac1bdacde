"""The results of a sweep, as plain data."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from spec_transformer.data.results import Status, Verdict, worst


@dataclass(frozen=True)
class Label:
    """Names one architecture on one code path, such as causal/llama/eager."""

    group: str
    name: str
    path: str  # empty where there is only one

    @property
    def id(self) -> str:
        return "/".join(part for part in (self.group, self.name, self.path) if part)


@dataclass(frozen=True)
class Problem:
    """A headline failure, or a check that applies and could not be run."""

    check: str
    text: str
    finding: str = ""  # the id of the finding that explains it; empty means untriaged


@dataclass(frozen=True)
class Run(Label):
    """What the checks said of one entry."""

    statuses: dict[str, Status] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    error: str = ""  # why no check ran
    excuse: str = ""  # why that error is expected; empty means untriaged
    offered: bool = True  # False if the library has no such code path for it
    seconds: float = 0.0
    peak_bytes: int = 0

    @property
    def verdict(self) -> Verdict:
        return "error" if self.error else worst(self.statuses.values())

    @property
    def untriaged(self) -> list[str]:
        """What went wrong and is not explained."""
        unexplained = [f"{problem.check}: {problem.text}" for problem in self.problems if not problem.finding]
        if self.error and self.offered and not self.excuse:
            unexplained.append(self.error)
        return unexplained


@dataclass(frozen=True)
class Finding:
    """An explained failure: a fault of the library, or a false alarm of this product."""

    id: str
    title: str
    explanation: str
    entries: list[str]
    checks: list[str]
    false_alarm: bool

    @property
    def script(self) -> str:
        """Where in reports/ the proof of a fault lies."""
        return f"findings/{self.id}.py"

    def shows_in(self, run: Run) -> bool:
        return any(problem.finding == self.id for problem in run.problems)


@dataclass(frozen=True)
class Sweep:
    runs: list[Run]
    findings: list[Finding]
    versions: dict[str, str]

    def architectures(self) -> list[list[Run]]:
        """The runs of each architecture, on the code paths that it offers."""
        runs_by_name = defaultdict(list)
        for run in self.runs:
            runs_by_name[run.group, run.name].append(run)
        return [[run for run in runs if run.offered] or runs for runs in runs_by_name.values()]

    def verdicts_by_group(self) -> dict[str, Counter[Verdict]]:
        """An architecture has the worst verdict of its paths."""
        counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
        for runs in self.architectures():
            counts[runs[0].group][worst(run.verdict for run in runs)] += 1
        return counts

    @property
    def setting(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    @property
    def summary(self) -> str:
        verdicts = sum(self.verdicts_by_group().values(), Counter[Verdict]())
        untriaged = [run for run in self.runs if run.untriaged]
        seconds = [run.seconds for run in self.runs if not run.error]
        peak_bytes = max(run.peak_bytes for run in self.runs)
        return (
            f"{verdicts.total()} entries: {verdicts['pass']} pass, {verdicts['fail']} fail and {verdicts['error']} "
            f"have no verdict. Untriaged runs: {len(untriaged)}. The median of {len(seconds)} runs took "
            f"{statistics.median(seconds or [0]):.1f} s of CPU time on one thread, after imports. The largest worker "
            f"peaked at {peak_bytes / 1e9:.1f} GB."
        )
