"""The results of a sweep, as plain data."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from spec_transformer.data.results import Status, Verdict, worst

HF_GROUPS = ("causal", "masked", "seq2seq", "other")  # their entries are named by a model type of transformers


@dataclass(frozen=True)
class Kind:
    """How the reports present one class of findings."""

    name: str
    heading: str
    meaning: str


KINDS = {  # by table of triage.toml
    "fault": Kind("Fault", "Faults", "The code computes something other than what it offers."),
    "limit": Kind(
        "Limit",
        "Documented or deliberate limits",
        "The invariant does not hold, but the library says so or means it, or it takes unusual weights to show.",
    ),
    "false_alarm": Kind("False alarm", "False alarms", "The code is right, and a check is wrong about it."),
}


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
    """A failure, or a check that applies and could not be run."""

    check: str
    text: str
    cause: str = ""  # as the check diagnosed it; a finding's explanation replaces it
    follows: bool = False  # folded under another failure, so it needs no finding of its own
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
        unexplained = [
            f"{problem.check}: {problem.text} {problem.cause}".strip()
            for problem in self.problems
            if not (problem.finding or problem.follows)
        ]
        if self.error and self.offered and not self.excuse:
            unexplained.append(self.error)
        return unexplained


@dataclass(frozen=True)
class Finding:
    """An explained failure: a fault or a limit of the library, or a false alarm of this product."""

    id: str
    kind: str  # a key of KINDS
    title: str
    explanation: str
    entries: list[str]
    checks: list[str]
    basis: str = ""  # why a limit is not counted as a fault

    @property
    def script(self) -> str:
        """Where in reports/ the proof lies. A false alarm has none."""
        return "" if self.kind == "false_alarm" else f"findings/{self.id}.py"

    def shows_in(self, run: Run) -> bool:
        return any(problem.finding == self.id for problem in run.problems)


@dataclass(frozen=True)
class Sweep:
    runs: list[Run]
    findings: list[Finding]
    versions: dict[str, str]
    model_types: int  # how many the installed transformers has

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

    def findings_by_kind(self) -> dict[Kind, list[Finding]]:
        """Without the kinds that have no finding."""
        grouped = defaultdict(list)
        for finding in self.findings:
            grouped[KINDS[finding.kind]].append(finding)
        return grouped

    @property
    def tally(self) -> str:
        counts = [f"{kind.heading}: {len(findings)}." for kind, findings in self.findings_by_kind().items()]
        return " ".join(counts) or "No findings."

    @property
    def coverage(self) -> str:
        """A model type counts once, however many heads it has. One verdict among them is enough."""
        architectures = [runs for runs in self.architectures() if runs[0].group in HF_GROUPS]
        tried = {runs[0].name for runs in architectures}
        judged = {runs[0].name for runs in architectures if worst(run.verdict for run in runs) != "error"}
        return (
            f"The sweep tries {len(tried)} of the {self.model_types} model types of transformers, "
            f"and {len(judged)} get a verdict."
        )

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
            f"{self.coverage} An entry is a model type with one head, or a module of another library. "
            f"{verdicts.total()} entries: {verdicts['pass']} pass, {verdicts['fail']} fail and {verdicts['error']} "
            f"have no verdict. Untriaged runs: {len(untriaged)}. {self.tally} The median of {len(seconds)} runs took "
            f"{statistics.median(seconds or [0]):.1f} s of CPU time on one thread, after imports. The largest worker "
            f"peaked at {peak_bytes / 1e9:.1f} GB."
        )
