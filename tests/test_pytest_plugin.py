"""The plugin, in pytest runs of their own."""

import sys
from xml.etree import ElementTree

from command import ATTENTION, FAULTY, run
from test_ci_guide import blocks

SUM, SHIFT = "softmax.rows-sum-to-one", "loss.shift"
DECORATED = f"""
from bad import attention
from spec_transformer import parametrize_with_checks

@parametrize_with_checks(attention, only="{SUM}", waivers={{"{SUM}": "known"}})
def test_waived(check):
    check()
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


def test_the_mark_selects_and_a_misspelt_check_is_an_error(tmp_path):
    (tmp_path / "test_plain.py").write_text("def test_it(): ...")
    pytest = [sys.executable, "-m", "pytest", "--collect-only", "-q", "--spec-target", "m.py:A"]
    chosen = run(tmp_path, "--spec-only", SUM, "-m", "spec_transformer", command=pytest)
    assert chosen.stdout.splitlines()[:2] == [f"m.py:A::{SUM}", ""]
    misspelt = run(tmp_path, "--spec-only", "sofmax", command=pytest)
    assert misspelt.returncode == 2
    assert "Did you mean 'softmax'" in misspelt.stdout


def test_the_examples_of_the_manual_pass(tmp_path):
    (tmp_path / "test_manual.py").write_text(
        "\n".join(text for language, text in blocks("pytest.md") if language == "python")
    )
    assert list(outcomes(tmp_path).values()) == ["pass"] * 7
