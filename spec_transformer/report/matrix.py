"""The results of a sweep over many architectures, as plain data."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from ..data.results import Status, Verdict, worst


@dataclass
class Problem:
    """A headline failure, or a check that applies and could not be run."""

    check: str
    text: str
    finding: str = ""  # the id of the finding that explains it; empty means untriaged


@dataclass
class Run:
    """One architecture on one code path."""

    group: str
    name: str
    path: str
    statuses: dict[str, Status] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    error: str = ""  # why no check ran
    excuse: str = ""  # why that error is expected; empty means untriaged
    offered: bool = True  # False if the library has no such code path for it
    seconds: float = 0.0
    peak_bytes: int = 0

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.group, self.name, self.path)))

    @property
    def verdict(self) -> Verdict:
        return "error" if self.error else worst(self.statuses.values())

    @property
    def untriaged(self) -> list[str]:
        unexplained = [f"{problem.check}: {problem.text}" for problem in self.problems if not problem.finding]
        return unexplained + [self.error] * bool(self.error and self.offered and not self.excuse)


@dataclass(frozen=True)
class Finding:
    """An explained failure. One without a script is a false alarm of this product."""

    id: str
    title: str
    explanation: str
    script: str = ""


@dataclass
class Matrix:
    runs: list[Run]
    findings: list[Finding]
    versions: dict[str, str]

    def architectures(self) -> dict[tuple[str, str], list[Run]]:
        """The runs of each (group, name), on the paths that it offers."""
        found: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            found.setdefault((run.group, run.name), []).append(run)
        return {key: [run for run in runs if run.offered] or runs for key, runs in found.items()}

    def tally(self) -> dict[str, Counter[Verdict]]:
        """Verdicts by group. An architecture has the worst of its paths."""
        counts: dict[str, Counter[Verdict]] = {}
        for (group, _), runs in self.architectures().items():
            counts.setdefault(group, Counter())[worst(run.verdict for run in runs)] += 1
        return counts

    def showing(self, finding: Finding) -> list[Run]:
        return [run for run in self.runs if any(problem.finding == finding.id for problem in run.problems)]

    @property
    def setting(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.versions.items())

    @property
    def summary(self) -> str:
        total = sum(self.tally().values(), Counter[Verdict]())
        checked = [run for run in self.runs if not run.error]
        median = statistics.median([run.seconds for run in checked] or [0])
        return (
            f"{total.total()} entries: {total['pass']} pass, {total['fail']} fail and {total['error']} have no "
            f"verdict. Untriaged runs: {sum(bool(run.untriaged) for run in self.runs)}. The median of {len(checked)} "
            f"runs took {median:.1f} s of CPU time on one thread, after imports. The largest worker peaked at "
            f"{max((run.peak_bytes for run in self.runs), default=0) / 1e9:.1f} GB."
        )
