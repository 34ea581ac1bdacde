"""Every confirmed finding has a script that shows it with its library alone."""

import runpy

import pytest

from .entries import ROOT
from .triage import FINDINGS

REPORTS = ROOT / "reports"
SCRIPTS = [finding.script for finding in FINDINGS if not finding.false_alarm]


def test_findings_and_scripts_match():
    assert sorted(SCRIPTS) == sorted(f"findings/{path.name}" for path in REPORTS.glob("findings/*.py"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_script_shows_its_fault(script, pytestconfig, capsys):
    if not pytestconfig.getoption("sweep", None):
        pytest.skip("a library that mends a fault must not break CI; --sweep runs this")
    runpy.run_path(str(REPORTS / script))
    assert capsys.readouterr().out
