"""The command from outside: usage, exit statuses, files and replay."""

import json
import shlex
import sys
from xml.etree import ElementTree

import pytest
from command import ATTENTION, FAULTY, run

from spec_transformer.cli import main
from spec_transformer.data.catalogue import CATALOGUE
from spec_transformer.data.profile import KEYS

CONFIG = """\
[tool.spec-transformer]
effort = "quick"
seed = 3

[tool.spec-transformer.targets."good one.py"]
waivers = { "softmax.stable" = "not needed" }

[tool.spec-transformer.targets."bad.py:attention"]
"""


@pytest.mark.parametrize("words", [["--help"], ["check", "--help"], ["explain"], ["check", "missing.py"]])
def test_the_parent_imports_no_torch(tmp_path, words):
    done = run(tmp_path, "-X", "importtime", "-m", "spec_transformer", *words, command=[sys.executable])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "spec_transformer.cli" in imported
    assert not imported & {"torch", "numpy", "hypothesis", "tomlkit"}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ([], list(CATALOGUE)),
        (["profile"], list(KEYS)),
        (["ffn.nonlinear"], ["How it is tested"]),
        (["causal"], ["causal.no-leak", "causal.prefix", "a profile entry"]),
    ],
)
def test_explain(capsys, word, expected):
    assert main(["explain", *word]) == 0
    printed = capsys.readouterr().out
    assert [text for text in expected if text not in printed] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "find out whether Transformer code is right"),
        ("chek", "Did you mean 'check'"),
        ("m.py --causal", "`spec-transformer check m.py --causal`"),
        ("check m.py --efort quick", "Did you mean '--effort'"),
        ("explain B11K", "`explain profile` the entries"),
        ("explain causal.leak", "Did you mean 'causal.no-leak'"),
        ("check", "spec-transformer init"),
        ("check m.py --only casual", "Did you mean 'causal'"),
        ("check m.py --declare causal", "a name, `=` and a value"),
        ("check m.py --declare causal=maybe", "causal cannot be 'maybe'"),
        ("check m.py --causal --declare causal=no", "contradict"),
        ("check m.py --baseline none.json", "check --json FILE"),
        ("check m.py --seed -1", "whole number"),
        ("check m.py --jobs 0", "above 0"),
        ("check m.py --timeout soon", "must be a number above 0"),
        ("check m.py --json .", "is a folder"),
        ("check m.py --json a --html a", "both"),
        ("check m.py --baseline a --junit ./a", "both"),
        ("check --json m.py", "looks like a target"),
        ("init", "Found no Transformer code"),
        ("init nowhere", "no file or folder"),
    ],
)
def test_bad_usage_exits_2_with_advice(tmp_path, words, message):
    done = run(tmp_path, *words.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def parse_check(monkeypatch):
    """`main` returns what `run` does, and here that is the parsed arguments."""
    monkeypatch.setattr("spec_transformer.cli.check.run", lambda arguments: arguments)
    return lambda words: main(["check", *words.split()])


def test_targets_may_stand_between_options(parse_check):
    parsed = parse_check("a.py --only norm b.py -v c.py")
    assert (parsed.targets, parsed.only) == (["a.py", "b.py", "c.py"], ["norm"])


def test_a_dtype_may_have_its_short_name(parse_check):
    assert parse_check("--dtype bf16").dtype == "bfloat16"


def test_a_run_in_a_subfolder_is_sent_to_the_project(tmp_path):
    (tmp_path / "pyproject.toml").write_text(CONFIG)
    (tmp_path / "src").mkdir()
    assert f"run the command in {tmp_path}:" in run(tmp_path / "src", "check").stderr


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """One run on GitHub, from the config, that writes every report."""
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"good one.py": ATTENTION, "bad.py": FAULTY, "pyproject.toml": CONFIG}.items():
        (folder / name).write_text(text)
    words = "check --json out/r.json --junit out/r.xml --html out/r.html --save-scripts out/scripts"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(folder / "out" / "summary.md")}
    return folder, run(folder, *words.split(), **github), json.loads((folder / "out" / "r.json").read_text())


def headline(report):
    return next(r for r in report["targets"][-1]["results"] if r["status"] == "fail" and "follows" not in r)


def test_each_target_gets_its_verdict(red):
    _, done, report = red
    assert done.returncode == 1
    verdicts = [(target["target"], target["verdict"]) for target in report["targets"]]
    assert verdicts == [("good one.py:attention", "pass"), ("bad.py:attention", "fail")]
    assert f"FAIL {headline(report)['id']}" in done.stdout
    assert "waiver of softmax.stable no longer applies" in done.stdout


def test_nothing_else_is_left_in_the_folder(red):
    assert {path.name for path in red[0].iterdir()} == {"good one.py", "bad.py", "pyproject.toml", "out"}


def test_every_report_is_written(red):
    out = red[0] / "out"
    assert ElementTree.parse(out / "r.xml").find(".//failure") is not None
    assert "Attention maps" in (out / "r.html").read_text()
    assert "## spec-transformer: fail" in (out / "summary.md").read_text()
    assert list((out / "scripts").glob("bad_py_attention_*.py"))


def test_github_obeys_only_our_commands(red):
    first, *lines = red[1].stdout.splitlines()
    after = lines[lines.index(f"::{first.removeprefix('::stop-commands::')}::") + 1 :]
    assert after[0].startswith("::error file=bad.py,line=3,")


def test_a_replay_shows_the_same_failure(red):
    folder, _, report = red
    done = run(folder, *shlex.split(headline(report)["replay"])[1:], "--json", "out/replay.json")
    replayed = headline(json.loads((folder / "out" / "replay.json").read_text()))
    assert done.returncode == 1
    assert (replayed["id"], replayed["case"]) == (headline(report)["id"], headline(report)["case"])


def test_a_second_run_writes_the_same_bytes_with_any_number_of_jobs(red):
    run(red[0], "check", "--jobs", "2", "--json", "out/again.json")
    assert (red[0] / "out" / "again.json").read_text() == (red[0] / "out" / "r.json").read_text()


def test_known_failures_leave_the_run_green(red):
    done = run(red[0], "check", "--baseline", "out/r.json")
    assert done.returncode == 0
    assert "Known from the baseline" in done.stdout


def test_a_replay_is_not_held_to_the_other_targets_of_the_baseline(red):
    done = run(red[0], "check", "good one.py", "--only", "residual", "--baseline", "out/r.json")
    assert done.returncode == 0


def test_a_red_run_does_not_replace_its_own_baseline(red):
    before = (red[0] / "out" / "r.json").read_text()
    done = run(red[0], "check", "bad.py:attention", "--baseline", "out/r.json", "--json", "out/r.json")
    assert done.returncode == 1
    assert "missing from this run" in done.stdout
    assert (red[0] / "out" / "r.json").read_text() == before
