"""Baselines, waivers and replay commands, on made-up results."""

import os
import shlex
from pathlib import Path

import pytest

from spec_transformer.data.config import Config
from spec_transformer.data.profile import Entry, Profile
from spec_transformer.data.request import Options, Target
from spec_transformer.data.results import Result, TargetReport
from spec_transformer.runner.baseline import Baseline
from spec_transformer.runner.plan import Plan
from spec_transformer.runner.replay import parse_value

LEAK, SHAPE = "causal.no-leak", "residual.shape"


def target(status, name="m.py:A", **fields):
    """One check that passes, and one with this status."""
    return TargetReport(name, results=[Result(SHAPE, "pass"), *([Result(LEAK, status, **fields)] if status else [])])


def run(now, before=None, waivers=None, **options):
    baseline = None if before is None else Baseline(Path("base.json"), before)
    plan = Plan(
        [report.target for report in now], Options(**options), Target("", waivers=waivers or {}), baseline=baseline
    )
    return plan.conclude([plan.judge(report) for report in now], 0)


@pytest.mark.parametrize(
    ("before", "now", "status", "verdict"),
    [
        ("pass", "pass", "pass", "pass"),
        ("pass", "fail", "fail", "fail"),
        ("pass", "skip", "fail", "fail"),
        ("pass", None, "fail", "fail"),
        ("pass", "error", "error", "error"),
        ("fail", "fail", "xfail", "pass"),
        ("xfail", "fail", "xfail", "pass"),
        ("fail", "error", "error", "error"),
        ("error", "fail", "fail", "fail"),
        ("skip", "fail", "fail", "fail"),
        ("skip", "skip", "skip", "pass"),
        (None, "fail", "fail", "fail"),
    ],
)
def test_each_change_of_status(before, now, status, verdict):
    report = run([target(now)], [target(before)])
    assert (report.targets[0].results[1].status, report.verdict) == (status, verdict)


def test_checks_that_are_skipped_for_one_reason_get_one_headline():
    reasons = {LEAK: "not causal", "causal.prefix": "not causal", "loss.shift": "no loss"}
    before = TargetReport("m.py:A", results=[Result(id, "pass") for id in reasons])
    now = TargetReport("m.py:A", results=[Result(id, "skip", reason=reason) for id, reason in reasons.items()])
    results = run([now], [before]).targets[0].results
    assert [(result.status, result.follows) for result in results] == [("fail", ""), ("fail", LEAK), ("fail", "")]


def test_a_known_failure_does_not_cover_one_in_another_part():
    assert run([target("fail", part="decoder")], [target("fail", part="encoder")]).verdict == "fail"


def test_a_removed_waiver_does_not_live_on_in_the_baseline():
    assert run([target("fail")], [target("xfail", waiver="later")]).verdict == "fail"


def test_a_mended_failure_is_noted():
    assert LEAK in run([target("pass")], [target("fail")]).targets[0].notes[0]


def test_a_missing_target_is_a_regression():
    report = run([target("pass")], [target("pass"), target("pass", "m.py:B")])
    assert [(t.target, t.verdict) for t in report.targets] == [("m.py:A", "pass"), ("m.py:B", "fail")]


def test_a_file_that_does_not_load_has_no_verdict():
    report = run([TargetReport("m.py", error="no module")], [target("pass")])
    assert (len(report.targets), report.verdict) == (1, "error")


def test_checks_left_out_by_only_are_no_regression():
    assert run([target(None)], [target("pass")], only=("residual",)).verdict == "pass"


def test_a_new_target_is_noted():
    assert "not in base.json" in run([target("pass")], []).targets[0].notes[0]


def test_the_caller_outranks_the_config_and_that_the_baseline():
    before = TargetReport("./m.py:A", profile=Profile(causal=Entry(True, "probed"), kind=Entry("layer", "name")))
    entries = (
        Target("m.py:A", {"a": 1, "b": 1}),
        Target("m.py", {"a": 2, "c": 2}, {"kind": "model"}),
        Target("n.py", {"e": 0}),
    )
    config = Config(entries, Target("", {"c": 3, "d": 3}))
    plan = Plan([], Options(), Target("", {"b": 0}), config, Baseline(Path("base.json"), [before]))
    assert plan.target("m.py:A") == Target(
        "m.py:A", {"a": 1, "b": 0, "c": 2, "d": 3}, {"kind": "model"}, {"causal": True}
    )


def test_a_waiver_accepts_its_own_check_only():
    assert run([target("fail")], waivers={LEAK: "why"}).verdict == "pass"
    assert run([target("fail")], waivers={SHAPE: "why"}).verdict == "fail"


def test_a_waiver_does_not_cover_a_crash():
    crashed = TargetReport("m.py:A", error="crashed", results=[Result(LEAK, "error")])
    assert run([crashed], waivers={LEAK: "why"}).targets[0].results[0].status == "error"


def test_a_waived_error_earns_no_pass():
    untested = TargetReport("m.py:A", results=[Result(LEAK, "error")])
    assert run([untested], waivers={LEAK: "why"}).verdict == "error"


@pytest.mark.parametrize(
    ("statuses", "stale"), [(["pass"], True), (["skip"], True), (["pass", "fail"], False), ([None], False)]
)
def test_a_waiver_that_nothing_needs_is_reported(statuses, stale):
    report = run([target(status, f"m.py:A{i}") for i, status in enumerate(statuses)], waivers={LEAK: "why"})
    assert [LEAK in note for note in report.notes] == [True] * stale


@pytest.mark.parametrize(
    "config",
    [
        Config((Target("m.py:A"), Target("m.py:B")), shared=Target("", waivers={LEAK: "why"})),
        Config((Target("m.py", waivers={LEAK: "why"}),)),
    ],
    ids=["of the table", "of the file"],
)
def test_a_waiver_is_not_stale_while_a_target_outside_the_run_may_need_it(config):
    def notes(name, *members):
        return Plan([name], Options(), Target(""), config).conclude([target("pass", m) for m in members], 0).notes

    assert notes("m.py:A", "m.py:A") == []
    assert len(notes("m.py", "m.py:A", "m.py:B")) == 1


def test_ten_times_the_targets_take_ten_times_the_path_lookups(monkeypatch):
    def lookups(count):
        paths = []
        monkeypatch.setattr(os.path, "realpath", lambda path: paths.append(path) or path)
        reports = [target("pass", f"m{number}.py:A") for number in range(count)]
        names = [report.target for report in reports]
        plan = Plan(names, Options(), Target(""), Config(tuple(map(Target, names))), Baseline(Path("b.json"), reports))
        plan.conclude([plan.judge(report) for report in reports], 0)
        monkeypatch.undo()
        return len(paths)

    assert 0 < lookups(50) <= 10 * lookups(5)


def test_replay_carries_the_run_through_a_shell():
    name, arguments = "my model;.py:A", {"n": 2, "act": "gelu", "text": "12", "sizes": (1, 2), "none": None}
    plan = Plan([name], Options(seed=7, dtype="float16", pretrained=True), Target("", arguments, {"causal": True}))
    result = plan.judge(target("fail", name, case="length=3", arguments={"flash": True})).results[1]
    words = shlex.split(result.replay)
    options = f"--only {LEAK} --case length=3 --dtype float16 --seed 7 --pretrained --declare causal=true"
    assert words[:14] == ["spec-transformer", "check", name, *options.split()]
    pairs = [word.split("=") for word in words[15::2]]
    assert {key: parse_value(value) for key, value in pairs} == arguments | {"flash": True}
