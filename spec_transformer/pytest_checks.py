"""One pytest test for each check. Collecting them loads no target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytest

from .api import CheckReport, check, label_of, warn_of_notes
from .data.catalogue import CATALOGUE, select
from .data.config import parse_only
from .data.errors import NoVerdict
from .data.results import Result, TargetReport
from .report import describe
from .report.text import visible


class SharedRun:
    """One run of `check`, made when the first of a target's tests needs it, and kept for the others."""

    def __init__(self, target: object, keywords: dict[str, Any]) -> None:
        self.label = label_of(target, keywords.get("name"))
        self._target = target
        self._keywords = keywords
        self._report: CheckReport | None = None

    def report(self) -> CheckReport:
        if self._report is None:
            self._report = check(self._target, **self._keywords)
            warn_of_notes(self._report)  # last, since `-W error` makes it raise
        return self._report


@dataclass(frozen=True)
class Check:
    """One check of one target. Calling it passes, fails, xfails or skips the running test."""

    id: str
    run: SharedRun

    def __call__(self) -> None:
        __tracebackhide__ = True
        try:
            targets = self.run.report().targets  # several, for a bare file
        except NoVerdict as error:
            raise pytest.fail.Exception(visible(error, lines=True), pytrace=False) from None
        if problems := [problem for target in targets for problem in self._problems(target)]:
            pytest.fail(visible("\n\n".join(problems), lines=True), pytrace=False)
        results = [result for target in targets for result in self._results(target)]
        for result in results:
            if result.status == "xfail":
                pytest.xfail(visible(describe.excuse(result)))
        if all(result.status == "skip" for result in results):
            pytest.skip(visible(results[0].reason))

    def _problems(self, target: TargetReport) -> list[str]:
        problems = [describe.plain(result) for result in self._results(target) if result.status in ("fail", "error")]
        if error := describe.no_verdict(target):
            problems.insert(0, error)
        return [f"{target.target}: {problem}" for problem in problems]

    def _results(self, target: TargetReport) -> list[Result]:
        """The results that this test answers for, so that no failure is left without a test to show it.

        They are its own and those of checks that only the baseline knows. If a failure stopped the run before this
        check, they are all that there are.
        """
        if all(result.id != self.id for result in target.results):
            return target.results
        return [result for result in target.results if result.id == self.id or result.id not in CATALOGUE]


def checks_of(target: object, only: str | Iterable[str] | None = None, **keywords: Any) -> list[Check]:
    """A Check for each id that `only` selects. The keywords are those of `check`."""
    words = parse_only(only)
    run = SharedRun(target, {**keywords, "only": words})
    return [Check(id, run) for id in select(words)]


def parametrize_with_checks(targets: object, **keywords: Any) -> pytest.MarkDecorator:
    """Give a test the argument `check`, once for each target and check. The keywords are those of `check`.

    @parametrize_with_checks([Encoder, "model.py:GPT"])
    def test_conforms(check):
        check()
    """
    listed = targets if isinstance(targets, list | tuple) else [targets]
    if not listed:
        raise NoVerdict("parametrize_with_checks needs at least one target.")
    checks = [one for target in listed for one in checks_of(target, **keywords)]
    return pytest.mark.parametrize("check", checks, ids=[f"{one.run.label}-{one.id}" for one in checks])
