"""The plugin, in pytest runs of their own."""

import sys
from xml.etree import ElementTree

import pytest
from command import ATTENTION, FAULTY, run

from spec_transformer import pytest_checks, pytest_plugin
from spec_transformer.api import CheckReport
from spec_transformer.data.results import Result, TargetReport

SUM, SHIFT = "softmax.rows-sum-to-one", "loss.shift"
DECORATED = f"""
from bad import attention
from spec_transformer import parametrize_with_checks

@parametrize_with_checks(attention, only="{SUM}", waivers={{"{SUM}": "known"}})
def test_waived(check):
    check()
"""
RECORD_GROUPS = """
def pytest_collection_finish(session):
    groups = [item.get_closest_marker("xdist_group").args[0] for item in session.items]
    (session.config.rootpath / "groups").write_text(" ".join(groups))
"""


def outcomes(folder, *words):
    """Each test's name, and its outcome as JUnit has it."""
    run(folder, "-m", "pytest", "--junit-xml", "out.xml", *words, command=[sys.executable])
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return {
        f"{case.get('classname')} {case.get('name')}": case[0].get("type", case[0].tag) if len(case) else "pass"
        for case in cases
    }


def test_a_project_that_does_not_use_it_imports_no_torch(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith(('torch', 'spec_transformer.'))}\n"
        "    assert ours == {'spec_transformer.pytest_plugin'}\n"
    )
    assert outcomes(tmp_path) == {"test_plain test_it": "pass"}


def test_targets_and_decorated_tests_under_xdist(tmp_path):
    for name, text in {"good.py": ATTENTION, "bad.py": FAULTY, "test_own.py": DECORATED}.items():
        (tmp_path / name).write_text(text)
    targets = [f"--spec-target={name}.py:attention" for name in ("good", "bad", "missing")]
    assert outcomes(tmp_path, "-n", "2", *targets, f"--spec-only={SUM},{SHIFT}") == {
        f"good.py:attention {SUM}": "pass",
        f"good.py:attention {SHIFT}": "pytest.skip",
        f"bad.py:attention {SUM}": "failure",
        f"bad.py:attention {SHIFT}": "pytest.skip",
        f"missing.py:attention {SUM}": "failure",
        f"missing.py:attention {SHIFT}": "failure",
        f"test_own test_waived[attention-{SUM}]": "pytest.xfail",
    }


def test_loadgroup_gets_a_group_for_each_target(tmp_path):
    (tmp_path / "test_own.py").write_text(DECORATED)
    (tmp_path / "bad.py").write_text("def attention(): ...")
    (tmp_path / "conftest.py").write_text(RECORD_GROUPS)
    words = ["-n", "1", "--dist", "loadgroup", "--setup-only", "--spec-target=m.py:A", f"--spec-only={SUM}"]
    run(tmp_path, "-m", "pytest", *words, command=[sys.executable])
    assert (tmp_path / "groups").read_text() == "attention m.py:A"


def test_an_option_that_would_be_ignored_is_refused(pytestconfig, monkeypatch):
    monkeypatch.setattr(pytestconfig.option, "spec_baseline", "base.json")
    with pytest.raises(pytest.UsageError, match="--spec-baseline has no effect without --spec-target"):
        pytest_plugin.pytest_configure(pytestconfig)


def answer_with(monkeypatch, *targets):
    """Make `check` give these reports. The list that is returned gains an item at each call."""
    calls = []

    def check(target, **keywords):
        calls.append(target)
        return CheckReport(list(targets))

    monkeypatch.setattr(pytest_checks, "check", check)
    return calls


def test_a_failure_that_stops_the_run_fails_the_tests_after_it(monkeypatch):
    stopped = TargetReport("m.py:B", results=[Result("residual.shape", "fail", reason="The shape changed.")])
    answer_with(monkeypatch, TargetReport("m.py:A", results=[Result(SUM, "pass")]), stopped)
    with pytest.raises(pytest.fail.Exception, match="The shape changed"):
        pytest_checks.checks_of("m.py", only=SUM)[0]()


@pytest.mark.filterwarnings("error")
def test_a_note_that_raises_does_not_repeat_the_run(monkeypatch):
    results = [Result(SUM, "pass"), Result(SHIFT, "pass")]
    calls = answer_with(monkeypatch, TargetReport("m.py:A", results=results, notes=["Mind this."]))
    first, second = pytest_checks.checks_of("m.py:A", only=[SUM, SHIFT])
    with pytest.raises(UserWarning, match="Mind this"):
        first()
    second()
    assert len(calls) == 1


def test_the_mark_selects_and_a_misspelt_check_is_an_error(tmp_path):
    (tmp_path / "test_plain.py").write_text("def test_it(): ...")
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--spec-target", "m.py:A"]
    chosen = run(tmp_path, "--spec-only", SUM, "-m", "spec_transformer", command=collect)
    assert chosen.stdout.splitlines()[:2] == [f"m.py:A::{SUM}", ""]
    misspelt = run(tmp_path, "--spec-only", "sofmax", command=collect)
    assert misspelt.returncode == 2
    assert "Did you mean 'softmax'" in misspelt.stdout
