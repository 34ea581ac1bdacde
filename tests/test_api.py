"""`check` and `assert_conforms` on live objects and on names."""

import json

import pytest
import torch
from command import FAULTY

import spec_transformer
from spec_transformer import NoVerdict, assert_conforms, check
from spec_transformer.reference import attention

SUM = "softmax.rows-sum-to-one"


def doubled_attention(q, k, v):
    return 2 * attention(q, k, v)[0]


def test_a_report_prints_and_is_true_only_for_a_pass():
    good, bad = check(attention, only=SUM, dtype=torch.float64), check(doubled_attention, only=SUM)
    assert (bool(good), bool(bad)) == (True, False)
    assert f"FAIL {SUM}" in str(bad)


def test_a_live_failure_replays_in_python():
    result = check(doubled_attention, only=SUM, seed=5).targets[0].results[0]
    again = eval(result.replay, {"spec_transformer": spec_transformer, "target": doubled_attention})
    assert (again.verdict, again.targets[0].results[0].case) == ("fail", result.case)


def test_assert_conforms_raises_without_a_pass():
    with pytest.raises(AssertionError, match=f"FAIL {SUM}"):
        assert_conforms(doubled_attention, only=SUM)
    with pytest.raises(AssertionError, match=r"no file missing\.py"):
        assert_conforms("missing.py")
    with pytest.raises(AssertionError, match="No selected check applies"):
        assert_conforms(attention, only="loss")


def test_a_stale_waiver_warns():
    with pytest.warns(UserWarning, match="no longer applies"):
        assert_conforms(attention, only=SUM, waivers={SUM: "once broken"})


def test_a_live_object_can_have_a_baseline(tmp_path):
    (tmp_path / "base.json").write_text(json.dumps(check(doubled_attention, only=SUM, name="ours").to_json()))
    report = check(doubled_attention, only=SUM, name="ours", baseline=tmp_path / "base.json")
    assert report.targets[0].results[0].status == "xfail"
    with pytest.raises(NoVerdict, match="no target 'doubled_attention'"):
        check(doubled_attention, baseline=tmp_path / "base.json")


def test_a_name_gets_its_entry_of_the_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "waived.py").write_text(FAULTY)
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.spec-transformer.targets."waived.py:attention"]\nwaivers.{SUM} = "why"'
    )
    assert check("waived.py", only=SUM).targets[0].results[0].waiver == "why"


@pytest.mark.parametrize("keywords", [{"only": "sofmax"}, {"effort": "most"}, {"declare": {"casual": True}}])
def test_a_bad_keyword_raises(keywords):
    with pytest.raises(NoVerdict):
        check(attention, **keywords)
