"""`pytest --spec-target TARGET`. Every pytest run imports this module, so it imports nothing more until it is used."""

from collections.abc import Iterator
from typing import Any

import pytest

MARK = "spec_transformer"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("spec-transformer", "conformance checks for Transformer code").addoption
    add("--spec-target", action="append", default=[], metavar="TARGET", help="add one test for each check of TARGET")
    add("--spec-only", action="append", default=[], metavar="ID-OR-AREA", help="add just these checks")
    add("--spec-declare", action="append", default=[], metavar="KEY=VALUE", help="state a profile entry")
    add("--spec-baseline", metavar="REPORT.json", help="hold the targets to this report")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARK}: a test that --spec-target added")


@pytest.hookimpl(tryfirst=True)  # before -k and -m choose among the tests
def pytest_collection_modifyitems(session: pytest.Session, config: pytest.Config, items: list[pytest.Item]) -> None:
    for target in dict.fromkeys(config.getoption("spec_target")):
        items.extend(session.genitems(TargetChecks.from_parent(session, name=target, nodeid=target)))


class TargetChecks(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        from .data.errors import NoVerdict
        from .pytest_checks import checks_of

        option = self.config.option
        declare = dict(text.partition("=")[::2] for text in option.spec_declare)
        try:
            checks = checks_of(self.name, only=option.spec_only, declare=declare, baseline=option.spec_baseline)
        except NoVerdict as error:
            raise self.CollectError(str(error)) from error
        self.add_marker(MARK)
        for check in checks:
            yield CheckItem.from_parent(self, name=check.id, check=check)


class CheckItem(pytest.Item):
    def __init__(self, *, check: Any, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.check = check

    def runtest(self) -> None:
        self.check()

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.check.target} {self.name}"
