"""One run's plan: what caller, config and baseline state of each target, and what follows for its report."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from ..data.config import Config
from ..data.profile import conventions
from ..data.request import Contents, Options, Target
from ..data.results import Report, TargetReport
from .baseline import Baseline
from .naming import Identity, Selection, identity, portable
from .replay import replay_call, replay_command
from .waivers import Waivers, apply_waivers, stale_waivers

LEFT_OUT = (
    "It computes an attention, and nothing that was checked uses it. Name it as a target of its own to have it called, "
    "or wrap it as docs/wrappers.md shows. To leave it out, name the file's other targets in place of the file."
)


@dataclass
class Plan:
    names: list[str]
    options: Options
    stated: Target  # by the caller, of every target
    config: Config = field(default_factory=Config)
    baseline: Baseline | None = None
    live: bool = False  # the one name is the label of a live object
    notes: list[str] = field(default_factory=list)  # on the run as a whole

    def target(self, name: str) -> Target:
        """All that is stated of this target. The caller outranks the config, and the config the baseline."""
        target = Target(name)
        for statement in (self.config.shared, *self._entries(name), self.stated):
            target.arguments.update(statement.arguments)
            target.declared.update(statement.declared)
            target.waivers.update(statement.waivers)
        if before := self._in_baseline(name):
            for key, value in conventions(before.profile).items():
                if key not in target.declared:
                    target.pinned[key] = value
        return target

    def expand(self, file: str, contents: Contents) -> list[str | TargetReport]:
        """A bare file's targets, and a report with no verdict for each attention in it that is left out.

        Release 0.2.0 passed over those, so under one of its baselines they are no regression, and get a note.
        """
        gaps = [TargetReport(name, error=LEFT_OUT) for name in contents.left_out]
        if self.baseline and self.baseline.lacks_coverage:
            self.notes += [f"{gap.target}: {gap.error}" for gap in gaps]
            gaps = []
        return [*contents.targets, *gaps] or [file]  # checking an empty file gives the error that says so

    def judge(self, report: TargetReport) -> TargetReport:
        """Apply the baseline and the waivers to a fresh report, and give each problem its replay."""
        target = self.target(report.target)
        if self.baseline:
            self.baseline.apply(report, self.options)
        apply_waivers(report, target.waivers)
        replay = replay_call if self.live else replay_command
        baseline_path = self.baseline.path if self.baseline and self._in_baseline(report.target) else None
        for result in report.results:
            for placed in (result, *result.elsewhere):
                placed.file = portable(placed.file) if placed.file else ""
            if result.status in ("fail", "error"):
                result.replay = replay(target, result, self.options, baseline_path)
        return report

    def conclude(self, reports: list[TargetReport], seconds: float) -> Report:
        """The whole run's report, with what shows only once every target is judged."""
        vanished = self.baseline.vanished(reports, self.options) if self.baseline else []
        notes = stale_waivers((report, self._waivers_on_trial(report.target)) for report in reports)
        return Report(reports + vanished, self.notes + notes, seconds)

    def _in_baseline(self, name: str) -> TargetReport | None:
        return self.baseline.find(name) if self.baseline else None

    def _entries(self, name: str) -> list[Target]:
        """The config's entries for this target: first its file's, then its own."""
        own = identity(name)
        return [entry for key in dict.fromkeys([own.whole_file, own]) for entry in self._config_entries.get(key, [])]

    def _waivers_on_trial(self, name: str) -> Waivers:
        """The target's waivers, less those that a case or a target outside this run may still need."""
        if self.options.case:
            return {}
        statements = [self.config.shared] if self._runs_whole_config else []
        statements += [entry for entry in self._entries(name) if entry.name in self._selection]
        statements.append(self.stated)
        return {id: reason for statement in statements for id, reason in statement.waivers.items()}

    @cached_property
    def _config_entries(self) -> dict[Identity, list[Target]]:
        entries = defaultdict(list)
        for entry in self.config.targets:
            entries[identity(entry.name)].append(entry)
        return entries

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.names)

    @cached_property
    def _runs_whole_config(self) -> bool:
        return all(entry.name in self._selection for entry in self.config.targets)
