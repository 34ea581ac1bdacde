"""One run's plan: what caller, config and baseline state of each target, and what follows for its report."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..data.config import Config
from ..data.profile import conventions
from ..data.request import Options, Target
from ..data.results import Report, TargetReport
from ..discover.load import is_file, split
from . import gate
from .replay import replay_call, replay_command


def identity(name: str) -> tuple[str, str | None]:
    """The same for `model.py:GPT`, `./model.py:GPT` and its absolute spelling."""
    if name.startswith("hf:"):
        return name, ""
    source, attribute = split(name)
    return os.path.normcase(os.path.realpath(source.replace("\\", "/"))) if is_file(source) else source, attribute


def covers(entry: str, name: str) -> bool:
    """Whether `entry` is that target, or the bare file that holds it."""
    source, attribute = identity(name)
    return identity(entry) in ((source, attribute), (source, None))


@dataclass
class Baseline:
    path: Path
    targets: list[TargetReport]

    def find(self, name: str) -> TargetReport | None:
        return next((target for target in self.targets if identity(target.target) == identity(name)), None)

    def narrowed(self, names: Iterable[str]) -> "Baseline":
        return Baseline(self.path, [t for t in self.targets if any(covers(name, t.target) for name in names)])


@dataclass
class Plan:
    names: list[str]
    options: Options
    stated: Target  # by the caller, of every target; it outranks the config, and that the baseline
    config: Config = field(default_factory=Config)
    baseline: Baseline | None = None
    live: bool = False  # the one name is the label of a live object

    def target(self, name: str) -> Target:
        entries = [entry for entry in self.config.targets if covers(entry.name, name)]
        entries.sort(key=lambda entry: identity(entry.name) == identity(name))
        target = Target(name)
        for layer in (self.config.shared, *entries, self.stated):
            target.arguments.update(layer.arguments)
            target.declared.update(layer.declared)
            target.waivers.update(layer.waivers)
        if self.baseline and (before := self.baseline.find(name)):
            target.pinned.update({k: v for k, v in conventions(before.profile).items() if k not in target.declared})
        return target

    def judge(self, report: TargetReport) -> TargetReport:
        """Apply the baseline and the waivers to a fresh report, and give each problem its replay."""
        target = self.target(report.target)
        before = self.baseline and self.baseline.find(report.target)
        if before:
            gate.compare_with_baseline(report, before, self.options)
        elif self.baseline and not report.error:
            report.notes.append(f"This target is not in {self.baseline.path}, so none of its conventions is pinned.")
        gate.apply_waivers(report, target.waivers)
        replay = replay_call if self.live else replay_command
        for result in report.results:
            result.file = result.file and portable(result.file)
            if result.status in ("fail", "error"):
                result.replay = replay(
                    target, result, self.options, self.baseline.path if self.baseline and before else None
                )
        return report

    def vanished(self, reports: list[TargetReport]) -> list[TargetReport]:
        """Reports for the baseline's targets that this run lacks. A file that failed to load accounts for its own."""
        known = self.baseline.targets if self.baseline else []
        absent = [before for before in known if not any(covers(report.target, before.target) for report in reports)]
        return [report for before in absent for report in gate.missing(before, self.options)]

    def conclude(self, reports: list[TargetReport], seconds: float) -> Report:
        runs = [] if self.options.case else [(self.target(report.target), report) for report in reports]
        return Report(reports + self.vanished(reports), list(gate.stale_waivers(runs)), seconds)


def portable(file: str) -> str:
    """A source path that reads the same on every machine: from its package if installed, or else from here."""
    path = Path(re.split(r"(?:site|dist)-packages[\\/]", file)[-1])
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
