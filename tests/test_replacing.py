"""A report takes the place of another report, and of nothing else."""

import json
from pathlib import Path

import pytest
from command import ATTENTION, run

from spec_transformer import NoVerdict
from spec_transformer.report.replacing import require_replaceable

ROOT = Path(__file__).parents[1]
BASELINE = (ROOT / "tests/fixtures/check-format-1.json").read_text()
COMMANDS = {"check": ["gone.py:A"], "compare": ["gone.py:A", "gone.py:B"], "bench": ["gone.py:A"]}


@pytest.mark.parametrize(
    ("command", "option"),
    [("check", "--json"), ("check", "--junit"), ("check", "--html"), ("compare", "--json"), ("bench", "--markdown")],
)
def test_another_file_is_refused_before_anything_runs(command, option, tmp_path):
    (tmp_path / "config.json").write_text('{"format": 1, "width": 8}')
    done = run(tmp_path, command, *COMMANDS[command], option, "config.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{option} would replace config.json, which is no report" in done.stderr
    assert (tmp_path / "config.json").read_text() == '{"format": 1, "width": 8}'


@pytest.mark.parametrize("command", COMMANDS)
def test_a_run_without_a_verdict_keeps_a_report_that_has_one(command, tmp_path):
    (tmp_path / "base.json").write_text(BASELINE)
    done = run(tmp_path, command, *COMMANDS[command], "--json", "base.json")
    assert (done.returncode, (tmp_path / "base.json").read_text()) == (2, BASELINE)
    assert "base.json is kept as it was" in done.stdout


def test_every_report_of_check_can_be_written_again(tmp_path):
    (tmp_path / "kernel.py").write_text(ATTENTION.replace("softmax(-1)", "softmax(-2)"))
    reports = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--save-scripts", "scripts"]
    (tmp_path / "r.xml").touch()
    assert run(tmp_path, "check", "kernel.py:attention", "--only", "softmax", *reports).returncode == 1
    written = [*tmp_path.glob("r.*"), *tmp_path.glob("scripts/*")]
    assert len(written) > 3
    for path in written:
        require_replaceable(path, "--json")


@pytest.mark.parametrize("suffix", ["json", "html", "md", "svg"])
def test_so_can_those_of_bench(suffix):
    require_replaceable(ROOT / f"reports/bench-cpu.{suffix}", "--json")
    with pytest.raises(NoVerdict):
        require_replaceable(ROOT / "README.md", "--markdown")


def test_so_can_a_baseline_that_was_reformatted(tmp_path):
    (tmp_path / "base.json").write_text(json.dumps(json.loads(BASELINE), sort_keys=True), encoding="utf-16")
    require_replaceable(tmp_path / "base.json", "--json")
