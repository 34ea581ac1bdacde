"""Every fault and limit has a script that shows it with its library alone."""

import runpy

import pytest

from .entries import ROOT
from .triage import FINDINGS

REPORTS = ROOT / "reports"
SCRIPTS = [finding.script for finding in FINDINGS if finding.script]


def test_findings_and_scripts_match():
    assert sorted(SCRIPTS) == sorted(f"findings/{path.name}" for path in REPORTS.glob("findings/*.py"))


def test_limits_and_no_others_state_a_basis():
    assert [finding.id for finding in FINDINGS if bool(finding.basis) != (finding.kind == "limit")] == []


@pytest.mark.parametrize("script", SCRIPTS)
def test_script_shows_its_finding(script, pytestconfig, capsys):
    if not pytestconfig.getoption("sweep", None):
        pytest.skip("a library that mends a fault must not break CI; --sweep runs this")
    runpy.run_path(str(REPORTS / script))
    assert capsys.readouterr().out
