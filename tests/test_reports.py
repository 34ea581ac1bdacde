"""Terminal, JSON, JUnit and GitHub output, and how files are written."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from samples import failing_report, hostile_report, with_maps

from spec_transformer.data.errors import NoVerdict
from spec_transformer.data.profile import Entry
from spec_transformer.data.results import Report, Result, TargetReport
from spec_transformer.report import github
from spec_transformer.report.check_page import to_html
from spec_transformer.report.check_terminal import to_text
from spec_transformer.report.files import append, write_atomically, write_json
from spec_transformer.report.json_file import read_report, to_json
from spec_transformer.report.junit import to_junit
from spec_transformer.report.terminal import Terminal

FORMAT_1 = Path(__file__).parent / "fixtures" / "check-format-1.json"  # never rewritten: users keep such files


def printed(report, verbose=False):
    return to_text(report, Terminal(verbose=verbose))


def one_fault_in_two_targets():
    gpt = failing_report().targets[0]
    return Report([replace(gpt, target="model.py:Block"), gpt])


def test_one_bug_has_one_headline():
    text = printed(failing_report())
    assert "FAIL causal.no-leak   in blocks.1.attn (Attention, model.py:41)" in text
    assert "FAIL causal.prefix" not in text
    assert "For the same reason: causal.prefix" in text
    assert "# # .       # # X" in text
    assert "Waived: folded into the weights" in text


def test_a_fault_that_fails_several_targets_is_described_once(tmp_path):
    report = one_fault_in_two_targets()
    assert printed(report).count("FAIL causal.no-leak") == 2
    assert printed(report).count("Cause:") == 1
    assert "As in model.py:Block, above." in printed(report)
    assert printed(report, verbose=True).count("Cause:") == 2
    assert sum("title=causal.no-leak" in command for command in github.annotations(report, tmp_path)) == 1


@pytest.mark.parametrize("difference", [{"line": 99}, {"cause": "Another cause."}])
def test_another_fault_of_the_same_check_is_described_too(difference):
    report = one_fault_in_two_targets()
    report.targets[1].results = [replace(result, **difference) for result in report.targets[1].results]
    assert "As in" not in printed(report)


def test_a_failure_stays_in_sight_when_its_headline_is_waived():
    report = failing_report()
    report.targets[0].results[1].status = "xfail"
    assert "FAIL causal.prefix" in printed(report)


def test_a_target_that_no_check_applies_to_says_so():
    report = Report([TargetReport("m.py:A", results=[Result("loss.shift", "skip")])])
    assert "no verdict" in printed(report)
    assert ElementTree.fromstring(to_junit(report)).get("errors") == "1"


def test_wrapping_leaves_commands_whole():
    assert (
        Terminal(width=20).wrap("Now try `--declare causal=yes --seed 1` again")[1]
        == "  `--declare causal=yes --seed 1`"
    )


def test_format_1_still_opens():
    assert read_report(FORMAT_1) == failing_report()


def test_targets_that_are_not_wanted_are_passed_over():
    assert read_report(FORMAT_1, wanted={"gone.py:Net"}).targets == failing_report().targets[1:]


def test_json_reads_back(tmp_path):
    write_json(tmp_path / "report.json", to_json(failing_report()))
    assert read_report(tmp_path / "report.json") == failing_report()


def test_json_holds_nothing_that_varies_between_runs():
    report = with_maps(failing_report())
    report.seconds = report.targets[0].seconds = 3.5
    report.targets[0].results[1].script = "import torch"
    assert to_json(report) == to_json(failing_report())


def test_json_is_strict():
    report = failing_report()
    report.targets[0].profile["scale"] = Entry(float("nan"), "probed")
    assert '"NaN"' in json.dumps(to_json(report), allow_nan=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("<<<<<<< HEAD\n{}", "not JSON"),
        ("[]", "not a report"),
        ('{"format": 2}', "format 2"),
        ('{"format": 1, "targets": []}', "holds no target"),
        ('{"format": 1, "targets": [{"target": "a", "points": []}]}', "'profile' is missing"),
        ('{"format": 1, "targets": [{"target": "a", "profile": {}, "results": [{"status": "ok"}]}]}', "be 'ok'"),
        ('{"format": 1, "targets": [{"target": 3, "profile": {}, "results": []}]}', "target cannot be 3"),
    ],
)
def test_a_bad_baseline_is_refused(tmp_path, text, message):
    (tmp_path / "base.json").write_text(text)
    with pytest.raises(NoVerdict, match=message):
        read_report(tmp_path / "base.json")


def test_junit_counts_each_outcome():
    root = ElementTree.fromstring(to_junit(failing_report()))
    counts = ("tests", "failures", "errors", "skipped")
    assert [root[0].get(name) for name in counts] == ["6", "2", "1", "2"]
    assert [root.get(name) for name in counts] == ["7", "2", "2", None]  # junit-10.xsd has no `skipped` at the root
    assert "Replay: spec-transformer check" in root.find(".//testcase[@name='causal.no-leak']/failure").text


def test_an_annotation_points_from_the_repository_root(tmp_path, monkeypatch):
    write_atomically(tmp_path / "a,b" / "model.py", "")
    monkeypatch.chdir(tmp_path / "a,b")
    commands = list(github.annotations(failing_report(), tmp_path))
    assert commands[0].startswith("::error file=a%2Cb/model.py,line=41,title=causal.no-leak%3A model.py%3AGPT::")
    assert [command.split()[0] for command in commands] == ["::error"] * 3 + ["::warning"] * 2


@pytest.mark.parametrize("render", [partial(printed, verbose=True), to_junit, to_html, github.job_summary])
def test_control_characters_are_spelt_out(render):
    text = render(hostile_report())
    assert text.replace("\n", "").isprintable()
    assert "\\x1b[2J" in text


def test_markup_stays_text_in_xml():
    root = ElementTree.fromstring(to_junit(hostile_report()))
    assert root.find(".//script") is None
    assert root[0].get("name").startswith("<script>alert(1)</script>")


def test_an_annotation_is_one_command(tmp_path):
    for command in github.annotations(hostile_report(), tmp_path):
        _, head, message = command.split("::", 2)
        assert command.isprintable()
        assert "," not in head
        assert "%250A" in message


def test_markup_stays_text_in_the_job_summary():
    markdown_it = pytest.importorskip("markdown_it")
    html = markdown_it.MarkdownIt().enable("table").render(github.job_summary(hostile_report()))
    assert "<script>" not in html
    assert html.count("<td>fail</td>") == 2


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupted(self, target):
        raise KeyboardInterrupt

    write_atomically(tmp_path / "report.json", "old")
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "report.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("write", [write_atomically, append])
def test_a_path_that_cannot_be_written_is_named(tmp_path, write):
    (tmp_path / "file").touch()
    with pytest.raises(NoVerdict, match=r"Cannot write .*report\.json"):
        write(tmp_path / "file" / "report.json", "")
