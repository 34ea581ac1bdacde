"""`spec-transformer bench` from end to end. No outcome here depends on a timing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from spec_transformer.cli import main
from spec_transformer.data.errors import NoVerdict
from spec_transformer.runner.bench.revision import exported

ROOT = Path(__file__).parents[1]
SHORT = ["--lengths", "128,256,512", "--budget", "0.01", "--device", "cpu"]
ATTENTION = """
import os, torch

def attention(q, k, v):
    {first}
    return (q @ k.transpose(-2, -1) / q.size(-1) ** 0.5).softmax({axis}) @ v
"""


def source(first="pass", axis=-1):
    return ATTENTION.format(first=first, axis=axis)


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository with one committed attention function, as the working folder."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    (root / "model.py").write_text(source())
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    return root


def bench(project, *words):
    path = project.parent / "report.json"
    status = main(["bench", *words, "--json", str(path)])
    return status, json.loads(path.read_text())["targets"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_wrong_target_is_measured_and_marked_and_a_missing_one_spoils_nothing(project, capsys):
    (project / "wrong.py").write_text(source(axis=-2))
    status, (wrong, missing) = bench(project, "wrong.py", "gone.py:f", *SHORT)
    assert (status, wrong["target"], wrong["conformance"]) == (1, "wrong.py:attention", "fail")
    assert wrong["growth"]["flops"]["exponent"] == pytest.approx(2)
    assert wrong["modes"]["backward"]["points"][0]["flops"] == 3 * wrong["points"][0]["flops"]
    assert "There is no file gone.py" in missing["error"]
    assert "[FAILS CONFORMANCE] wrong.py:attention" in capsys.readouterr().out


def test_a_crash_ends_the_curve_and_keeps_its_points(project):
    (project / "model.py").write_text(source("q.size(-2) == 1024 and os.abort()"))
    status, (target,) = bench(project, "model.py:attention", *SHORT, "--lengths", "128,256,1k", "--modes", "forward")
    assert (status, [point["length"] for point in target["points"]]) == (0, [128, 256])
    assert "at length 1024 the worker crashed" in target["reason"]


def test_more_memory_than_at_a_revision_fails_and_the_checkout_is_untouched(project):
    (project / "model.py").write_text(source("spare = torch.ones(8, q.size(-2), k.size(-2))"))
    before = snapshot(project)
    status, (new, old) = bench(project, "model.py:attention", "--against-rev", "HEAD", *SHORT, "--modes", "forward")
    outcomes = {comparison["quantity"]: comparison["outcome"] for comparison in new["gate"]}
    assert (status, outcomes["memory"], old["target"]) == (1, "regression", "model.py:attention at HEAD")
    assert "time" in outcomes
    assert snapshot(project) == before


def test_a_revision_is_copied_whole_and_searched_before_the_checkout(project, monkeypatch):
    (project / ".gitattributes").write_text("model.py export-ignore")
    git("add", ".")
    git("commit", "-m", "Keep it out of archives")
    (project / "model.py").write_text("changed")
    monkeypatch.syspath_prepend(project / "lib")
    with exported("HEAD") as revision:
        assert Path(revision.target(f"{project}/model.py")).read_text() == source()
        assert revision.environment()["PYTHONPATH"].split(os.pathsep)[0] == str(revision.copy / "lib")
        with pytest.raises(NoVerdict, match="does not exist at HEAD"):
            revision.target("new.py:f")
        with pytest.raises(NoVerdict, match="from the working tree"):
            revision.require_isolated("f", [revision.copy / "model.py", project / "helper.py"])
        with pytest.raises(NoVerdict, match="not code of this repository"):
            revision.require_isolated("f", [Path(os.__file__)])
    assert not revision.copy.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--lengths", "128,x"], "whole numbers"),
        (["--lengths", "0"], "whole numbers"),
        (["--modes", "sideways"], "must be some of"),
        (["--against", "model.py"], "without a TARGET"),
        (["--against-rev", "HEAD"], "Name a target"),
        (["model.py", "--against-rev=--output=x"], "knows no commit"),
        (["model.py", "--against", "a", "--against-rev", "b"], "not allowed with"),
        (["--from-json", "none.json"], "Cannot read none.json"),
        (["model.py", "--from-json", "none.json"], "no use with --from-json"),
        (["--from-json", "r.json", "--html", "r.json"], "--from-json and --html both name"),
        (["--asv", "--modes", "forward"], "--modes has no use with --asv"),
        (["--asv", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES"),
        (["model.py", "--svg", "plot.png"], "Name the file plot.svg"),
        (["model.py", "--causal", "--declare", "causal=no"], "contradict each other"),
        (["model.py", "--against", "main", "--device", "cpu"], "use --against-rev"),
    ],
)
def test_bad_usage_has_no_verdict_and_says_why(project, capsys, words, message):
    try:
        status = main(["bench", *words])
    except SystemExit as refusal:
        status = refusal.code
    assert status == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def tracked(project, monkeypatch):
    """The project with the two files that the manual gives for asv."""
    pytest.importorskip("asv")
    monkeypatch.setenv("HOME", str(project.parent))
    shutil.copy(ROOT / "asv.conf.json", project)
    suite = project / "benchmarks" / "suite"
    shutil.copytree(ROOT / "benchmarks" / "suite", suite)
    (suite / "cost.py").write_text((suite / "cost.py").read_text().replace("(Standard, Configured)", "(Configured)"))
    return project


def test_asv_tracks_configured_targets_and_stores_no_path(tracked, capsys):
    (tracked / "model.py").write_text(source("assert q.size(-2) <= 256"))
    (tracked / "pyproject.toml").write_text('[tool.spec-transformer]\ntargets = ["model.py"]')
    assert main(["bench", "--asv", "--device", "cpu"]) == 0
    assert "uncommitted changes" in capsys.readouterr().out
    (stored,) = tracked.glob("reports/bench-asv/*/*-existing.json")
    results = json.loads(stored.read_text())["results"]
    assert [seconds > 0 for seconds in results["cost.ConfiguredCostCpu.track_seconds"][0]] == [True, False] * 2
    assert results["cost.ConfiguredGrowthCpu.track_failures"][0] == [0]
    assert Path(sys.prefix).name not in stored.read_text()
    assert list(tracked.glob(".asv/html/graphs/**/cost.ConfiguredCostCpu.track_seconds.json"))


def test_asv_fails_when_it_measured_nothing(tracked, capsys):
    assert main(["bench", "--asv", "--device", "cpu"]) == 2
    assert "asv measured nothing" in capsys.readouterr().err
