"""One pytest test for each check. Collecting them loads no target."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest

from .api import CheckReport, check, label_of, warn_of_notes
from .data.catalogue import CATALOGUE, select
from .data.config import parse_only
from .data.errors import NoVerdict
from .report import describe
from .report.text import visible


@dataclass(frozen=True)
class Check:
    """One check of one target. Calling it passes, fails, xfails or skips the running test."""

    id: str
    target: str
    report: Callable[[], CheckReport]  # a target is checked once in each process, for all of its tests

    def __call__(self) -> None:
        __tracebackhide__ = True
        try:
            report = self.report()
        except NoVerdict as error:
            raise pytest.fail.Exception(visible(error, lines=True), pytrace=False) from None
        lost = [f"{t.target}: {describe.no_verdict(t)}" for t in report.targets if describe.no_verdict(t)]
        results = [(t, r) for t in report.targets for r in t.results if r.id == self.id or r.id not in CATALOGUE]
        problems = [f"{t.target}: {describe.plain(r)}" for t, r in results if r.status in ("fail", "error")]
        if lost or problems:
            pytest.fail(visible("\n\n".join(lost + problems), lines=True), pytrace=False)
        for _, result in results:
            if result.status == "xfail":
                pytest.xfail(visible(describe.excuse(result)))
        if all(result.status == "skip" for _, result in results):
            pytest.skip(visible(results[0][1].reason))


def checks_of(target: object, **keywords: Any) -> list[Check]:
    @cache
    def report() -> CheckReport:
        made = check(target, **keywords)
        warn_of_notes(made)
        return made

    label = keywords.get("name") or label_of(target)
    return [Check(id, label, report) for id in select(parse_only(keywords.get("only", ())))]


def parametrize_with_checks(targets: object, **keywords: Any) -> pytest.MarkDecorator:
    """Give a test the argument `check`, once for each target and check. The keywords are those of `check`.

    @parametrize_with_checks([Encoder, "model.py:GPT"])
    def test_conforms(check):
        check()
    """
    listed: Iterable[object] = targets if isinstance(targets, list | tuple) else [targets]
    checks = [one for target in listed for one in checks_of(target, **keywords)]
    if not checks:
        raise NoVerdict("parametrize_with_checks needs at least one target.")
    return pytest.mark.parametrize("check", checks, ids=[f"{one.target}-{one.id}" for one in checks])
