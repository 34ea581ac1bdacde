"""Accept the failures that the user has waived, and find the waivers that nothing needs."""

from collections import defaultdict
from collections.abc import Iterable

from ..data.results import Status, TargetReport

Waivers = dict[str, str]  # check id -> why it may fail


def apply_waivers(report: TargetReport, waivers: Waivers) -> None:
    """Accept the waived checks' failures and errors. No waiver covers a target on which nothing was tested."""
    if not report.tested:
        return
    for result in report.results:
        if result.id in waivers and result.status in ("fail", "xfail", "error"):
            result.status = "xfail"
            result.waiver = waivers[result.id]


def stale_waivers(runs: Iterable[tuple[TargetReport, Waivers]]) -> list[str]:
    """A note for each waiver whose check passed, or did not apply, on all the targets that have that waiver."""
    outcomes: dict[tuple[str, str], dict[str, Status | None]] = defaultdict(dict)  # (id, reason) -> target -> status
    for report, waivers in runs:
        statuses = {result.id: result.status for result in report.results}
        for id, reason in waivers.items():
            outcomes[id, reason][report.target] = statuses.get(id)
    return [
        f"The waiver of {id} no longer applies: the check does not fail on {', '.join(by_target)}. Remove it."
        for (id, _), by_target in outcomes.items()
        if set(by_target.values()) <= {"pass", "skip"}
    ]
