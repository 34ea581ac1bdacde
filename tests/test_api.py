"""`check` and `assert_conforms` on live objects and on names."""

import json

import pytest
import torch
from command import ATTENTION, FAULTY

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


def test_listing_a_bare_file_leaves_the_seed_alone(tmp_path):
    (tmp_path / "seeded.py").write_text(f"{ATTENTION}torch.manual_seed(1234)\n")
    before = torch.get_rng_state()
    assert check(tmp_path / "seeded.py", only=SUM)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"only": "sofmax"}, "Did you mean 'softmax'"),
        ({"effort": "most"}, "quick, standard, deep"),
        ({"efort": "quick"}, "Did you mean 'effort'"),
        ({"waiver": {}}, "Did you mean 'waivers'"),
        ({"declare": {"casual": True}}, "Did you mean 'causal'"),
        ({"declare": "causal=yes"}, "a dict"),
    ],
)
def test_a_bad_keyword_raises(keywords, message):
    with pytest.raises(NoVerdict, match=message):
        check(attention, **keywords)
