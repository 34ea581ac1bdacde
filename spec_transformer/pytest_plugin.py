"""`pytest --spec-target TARGET`. Every pytest run imports this module, so it imports nothing more until it is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .pytest_checks import Check

MARK = "spec_transformer"
ABOUT_TARGETS = ("--spec-only", "--spec-declare", "--spec-baseline")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("spec-transformer", "conformance checks for Transformer code").addoption
    add("--spec-target", action="append", default=[], metavar="TARGET", help="add one test for each check of TARGET")
    add("--spec-only", action="append", default=[], metavar="ID-OR-AREA", help="add just these checks")
    add("--spec-declare", action="append", default=[], metavar="KEY=VALUE", help="state a profile entry")
    add("--spec-baseline", metavar="REPORT.json", help="hold the targets to this report")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARK}: a test that --spec-target added")
    # pytest rewrites the asserts in all of a plugin's package. Where it cannot cache that, each run takes 2 s longer.
    getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard(__package__)
    for option in ABOUT_TARGETS:
        if config.getoption(option) and not config.getoption("--spec-target"):
            raise pytest.UsageError(
                f"{option} has no effect without --spec-target. "
                "Add a target, or give parametrize_with_checks or assert_conforms the keyword instead."
            )


@pytest.hookimpl(tryfirst=True)  # before -k and -m choose among the tests, and before xdist reads their groups
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    for target in dict.fromkeys(config.getoption("--spec-target")):
        items.extend(session.genitems(TargetChecks.from_parent(session, name=target, nodeid=target)))
    if config.getoption("loadgroup", default=False):  # how an xdist worker learns of `--dist loadgroup`
        _group_by_target(items)


class TargetChecks(pytest.Collector):
    """The tests of one --spec-target."""

    def collect(self) -> Iterator[pytest.Item]:
        from .data.config import parse_target
        from .data.errors import NoVerdict
        from .pytest_checks import checks_of

        option = self.config.option
        declare = {}
        for declaration in option.spec_declare:
            key, _, value = declaration.partition("=")
            declare[key.strip()] = value.strip()
        try:
            parse_target(declare=declare)  # a mistake is one error now, and not a failure of every test
            checks = checks_of(self.name, only=option.spec_only, declare=declare, baseline=option.spec_baseline)
        except NoVerdict as error:
            raise self.CollectError(str(error)) from error
        self.add_marker(MARK)
        for check in checks:
            yield CheckItem.from_parent(self, name=check.id, check=check)


class CheckItem(pytest.Item):
    def __init__(self, *, check: "Check", **keywords: Any) -> None:
        super().__init__(**keywords)
        self.check = check

    def runtest(self) -> None:
        self.check()

    def reportinfo(self) -> tuple[Path, int, str]:
        """pytest needs a line number to report a skip, though no file holds this test."""
        return self.path, 0, f"{self.check.run.label} {self.name}"


def _group_by_target(items: list[pytest.Item]) -> None:
    """Send all tests of a target to one xdist worker, since each worker that gets any must check the whole target."""
    from .pytest_checks import Check

    for item in items:
        check = None
        if isinstance(item, CheckItem):
            check = item.check
        elif hasattr(item, "callspec"):
            check = item.callspec.params.get("check")
        if isinstance(check, Check):
            item.add_marker(pytest.mark.xdist_group(check.run.label))
