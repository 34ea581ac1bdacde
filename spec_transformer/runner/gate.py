"""Hold results to a baseline and to waivers."""

from collections.abc import Iterator
from dataclasses import replace

from ..data.catalogue import CATALOGUE, select
from ..data.request import Options, Target
from ..data.results import Result, TargetReport

RENEW = "If that is intended, write the baseline again with --json."


def compare_with_baseline(report: TargetReport, before: TargetReport, options: Options) -> None:
    """Accept the failures that the baseline holds, and fail each check that passed there and no longer runs."""
    now = {result.id: result for result in report.results}
    mended = []
    for old in before.results:
        new = now.get(old.id)
        if new and old.status in ("fail", "xfail") and not old.waiver:
            if new.status == "fail" and old.part in ("", new.part):
                new.status = "xfail"
            elif new.status == "pass" and not options.case:
                mended.append(old.id)
    if mended:
        report.notes.append(f"Failed in the baseline and now passes: {', '.join(mended)}. Renew it to keep it so.")
    if report.error:
        return
    for id in _passed(before, options):
        if id not in now:
            report.results.append(Result(id, "fail", reason=f"Passed in the baseline and no longer exists. {RENEW}"))
        elif now[id].status == "skip":
            now[id].status = "fail"
            now[id].reason = f"Passed in the baseline and is now skipped: {now[id].reason.rstrip('.')}. {RENEW}"


def missing(before: TargetReport, options: Options) -> Iterator[TargetReport]:
    """The regression of a target that passed checks in the baseline and is absent from this run."""
    if passed := _passed(before, options):
        lead = Result(passed[0], "fail", reason=f"This target is in the baseline and missing from this run. {RENEW}")
        results = [lead, *(replace(lead, id=id, follows=lead.id) for id in passed[1:])]
        yield TargetReport(before.target, before.kind, results=results)


def apply_waivers(report: TargetReport, waivers: dict[str, str]) -> None:
    """Accept the waived checks' failures and errors. No waiver covers a target on which nothing was tested."""
    if report.error or all(result.status in ("error", "skip") for result in report.results):
        return
    for result in report.results:
        if result.id in waivers and result.status in ("fail", "xfail", "error"):
            result.status, result.waiver = "xfail", waivers[result.id]


def stale_waivers(runs: list[tuple[Target, TargetReport]]) -> Iterator[str]:
    """A note for each waiver whose check ran, and failed on none of the targets that it covers."""
    covered: dict[tuple[str, str], dict[str, str | None]] = {}
    for target, report in runs:
        statuses = {result.id: result.status for result in report.results}
        for id, reason in target.waivers.items():
            covered.setdefault((id, reason), {})[report.target] = statuses.get(id)
    for (id, _), outcomes in covered.items():
        if set(outcomes.values()) <= {"pass", "skip"}:
            yield f"The waiver of {id} no longer applies: the check does not fail on {', '.join(outcomes)}. Remove it."


def _passed(before: TargetReport, options: Options) -> list[str]:
    """What passed in the baseline, less what --only leaves out."""
    left_out = CATALOGUE.keys() - select(options.only)
    ids = [result.id for result in before.results if result.status == "pass" and result.id not in left_out]
    return [id for id in ids if id in CATALOGUE or not options.only]
