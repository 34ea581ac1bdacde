"""Hold a run to an earlier report: accept the failures that it knew, and fail whatever passed there and is gone."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..data.catalogue import select
from ..data.request import Options
from ..data.results import Result, TargetReport, in_any_layer
from .naming import Identity, Selection, identity

RENEW = "If that is intended, write the baseline again with --json."
MISSING = (
    "This target is in the baseline and missing from this run. If it is gone for good, write the baseline again with "
    "--json. To check just some targets, add --only or leave out --baseline."
)


@dataclass(frozen=True)
class Baseline:
    path: Path
    targets: list[TargetReport]

    def find(self, name: str) -> TargetReport | None:
        return self._by_identity.get(identity(name))

    def apply(self, report: TargetReport, options: Options) -> None:
        """Change a fresh report's statuses to what they are in the light of the baseline."""
        before = self.find(report.target)
        if before:
            _accept_known_failures(report, before, options)
        if before and self.lacks_coverage:
            _accept_gaps(report, before)
        if report.error:
            return
        if before:
            _fail_lost_passes(report, before, options)
        else:
            report.notes.append(f"This target is not in {self.path}, so none of its conventions is pinned.")

    def vanished(self, reports: list[TargetReport], options: Options) -> list[TargetReport]:
        """A failing report for each target that passed checks in the baseline and is absent from `reports`.

        The report of a bare file that did not load accounts for all the targets in that file.
        """
        present = Selection(report.target for report in reports)
        regressions = []
        for before in self.targets:
            if before.target not in present and (passed := _passed_checks(before, options)):
                headline = Result(passed[0], "fail", reason=MISSING)
                followers = [replace(headline, id=id, follows=headline.id) for id in passed[1:]]
                regressions.append(TargetReport(before.target, before.kind, results=[headline, *followers]))
        return regressions

    @cached_property
    def lacks_coverage(self) -> bool:
        """Whether release 0.2.0 wrote it."""
        return any(target.results for target in self.targets) and not any(target.coverage for target in self.targets)

    @cached_property
    def _by_identity(self) -> dict[Identity, TargetReport]:
        return {identity(target.target): target for target in self.targets}


def _accept_known_failures(report: TargetReport, before: TargetReport, options: Options) -> None:
    """A failure that was waived is not known: it must come back when its waiver is removed."""
    known = {old.id: old for old in before.results if old.status in ("fail", "xfail") and not old.waiver}
    mended = []
    for result in report.results:
        if result.id not in known:
            continue
        if result.status == "fail" and report.error:  # the run ended before the failure was placed
            result.status = "xfail"
        elif result.status == "fail":
            _accept_known_parts(result, known[result.id])
        elif result.status == "pass" and not options.case:  # one case that passes shows no mend
            mended.append(result.id)
    if mended:
        report.notes.append(
            f"Failed in the baseline and now passes: {', '.join(mended)}. "
            "Write the baseline again with --json, or it will go on accepting the failure."
        )


def _accept_gaps(report: TargetReport, before: TargetReport) -> None:
    """Release 0.2.0 skipped some caches and causal checks silently. That they cost the verdict is no regression."""
    skipped = {old.id for old in before.results if old.status == "skip"}
    for result in report.results:
        if result.status == "error" and result.id in skipped and result.id.startswith(("cache.", "causal.")):
            result.status = "xfail"


def _accept_known_parts(result: Result, old: Result) -> None:
    """Make the failure an xfail, unless it shows in a part that the baseline does not have. Then describe that one."""
    known = {in_any_layer(one.part) for one in (old, *old.elsewhere)}
    if old.part and in_any_layer(result.part) not in known:
        return
    new = [other for other in result.elsewhere if in_any_layer(other.part) not in known | {in_any_layer(result.part)}]
    if not new:
        result.status = "xfail"
        return
    others = [replace(result, elsewhere=[]), *(other for other in result.elsewhere if other is not new[0])]
    vars(result).update(vars(replace(new[0], cases=result.cases, arguments=result.arguments, elsewhere=others)))


def _fail_lost_passes(report: TargetReport, before: TargetReport, options: Options) -> None:
    """Checks that are skipped for one reason get one headline."""
    results = {result.id: result for result in report.results}
    headlines: dict[str, str] = {}  # why checks are skipped -> the first of them
    for id in _passed_checks(before, options):
        result = results.get(id)
        if result is None:
            report.results.append(Result(id, "fail", reason=f"Passed in the baseline and no longer exists. {RENEW}"))
        elif result.status == "skip" and not (result.unearned and before.coverage is None):  # 0.2.0 called it a pass
            why = result.reason.rstrip(".")
            result.status = "fail"
            result.reason = f"Passed in the baseline and is now skipped: {why}. {RENEW}"
            result.follows = headlines.get(why, "")
            headlines.setdefault(why, id)


def _passed_checks(before: TargetReport, options: Options) -> list[str]:
    """The ids that passed in the baseline, less those that --only leaves out."""
    passed = [result.id for result in before.results if result.status == "pass"]
    if not options.only:
        return passed
    selected = select(options.only)
    return [id for id in passed if id in selected]
