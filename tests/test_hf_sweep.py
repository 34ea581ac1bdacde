"""The sweep's own machinery: triage, crashes, resuming, shards and the reports."""

import subprocess
import sys
from dataclasses import replace

import pytest

from conformance.sweep import store
from conformance.sweep.entries import ROOT, entries, model_types
from conformance.sweep.publish import publish
from conformance.sweep.results import Problem, Run, Sweep
from conformance.sweep.test_sweep import attempt
from conformance.sweep.triage import triaged
from spec_transformer.runner.process import Worker


def failing(name, check, text="It leaks.", **fields):
    return Run("causal", name, "eager", {check: "fail"}, [Problem(check, text, **fields)])


def fill(folder, *special):
    """Store a pass for every entry, and then these runs over them."""
    runs = [Run(entry.group, entry.name, entry.path, {"causal.no-leak": "pass"}) for entry in entries()]
    for run in [*runs, *special]:
        store.save(folder, store.encode(run))


def test_a_finding_covers_only_its_own_entries_and_checks():
    assert not triaged(failing("rwkv", "mask.zero-weight")).untriaged
    assert triaged(failing("rwkv", "causal.no-leak")).untriaged
    assert triaged(failing("llama", "mask.zero-weight")).untriaged
    assert triaged(Run("causal", "blt", "eager", error="Some other error.")).untriaged


def test_a_crash_is_a_result():
    with Worker(env={"PYTHONPATH": str(ROOT)}) as worker:
        run = attempt(entries()[0], lambda: worker, "sys:exit")
    assert "called exit" in run.error
    assert triaged(run).untriaged


def test_results_of_other_versions_are_not_resumed(tmp_path):
    record = store.encode(failing("llama", "causal.no-leak"))
    store.save(tmp_path, record)
    assert store.decode(store.load(tmp_path)[record["id"]]) == failing("llama", "causal.no-leak")
    store.save(tmp_path, record | {"versions": {"torch": "1.0"}})
    assert not store.load(tmp_path)


def test_a_worker_resumes_its_shard_from_the_controllers_folder(tmp_path):
    first = entries()[0]
    fill(tmp_path, replace(failing(first.name, "causal.no-leak", "Only the folder says so."), group=first.group))
    options = ["-q", "-n", "1", "-p", "no:cacheprovider", f"--sweep={tmp_path}", f"--shard=1/{len(entries()) - 1}"]
    command = [sys.executable, "-m", "pytest", "conformance/sweep/test_sweep.py", *options]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output
    assert "Only the folder says so." in output


def test_the_reports_show_what_is_untriaged_as_text(tmp_path):
    with pytest.raises(SystemExit, match="Run the sweep again"):
        publish(tmp_path / "runs", tmp_path)
    fill(tmp_path / "runs", failing("rwkv", "mask.zero-weight"), failing("llama", "causal.no-leak", "<img>|x"))
    publish(tmp_path / "runs", tmp_path)
    page = (tmp_path / "architectures.html").read_text(encoding="utf-8")
    summary = (tmp_path / "architectures.md").read_text(encoding="utf-8")
    assert "&lt;img&gt;|x Untriaged." in page
    assert "2 fail and 0 have no verdict. Untriaged runs: 1." in summary
    assert r"| causal/llama/eager | causal.no-leak: \<img>\|x |" in summary
    findings = (tmp_path / "findings.md").read_text(encoding="utf-8")
    assert "in: rwkv. Script" in findings
    assert "Mamba" not in findings


def published(folder, *special):
    """The matrix and the list of findings, for a sweep in which only these runs fail."""
    fill(folder / "runs", *special)
    publish(folder / "runs", folder)
    return [(folder / name).read_text(encoding="utf-8") for name in ("architectures.html", "findings.md")]


def test_faults_and_limits_are_listed_and_counted_apart(tmp_path):
    runs = [failing(name, "cache.matches-full") for name in ("mamba", "bamba", "zamba2")]
    for report in published(tmp_path, *runs):
        assert "Faults: 2. Documented or deliberate limits: 1." in report
        faults, _, limits = report.rpartition("Documented or deliberate limits")
        assert "findings/mamba-long-step.py" in faults and "findings/zamba2" not in faults
        assert "findings/zamba2" in limits and "The floor is deliberate" in limits


def test_the_matrix_prefers_a_confirmed_cause_to_the_checks_diagnosis(tmp_path):
    explained = failing("zamba", "cache.matches-full", cause="A wrong guess.")
    unexplained = failing("llama", "cache.matches-full", cause="The only lead.")
    page, _ = published(tmp_path, explained, unexplained)
    matrix = page.partition("</table>")[0]
    assert "goes through the scan" in matrix and "A wrong guess." not in matrix
    assert "The only lead. Untriaged." in matrix


def test_a_folded_failure_needs_no_finding_and_can_show_one(tmp_path):
    assert not triaged(failing("llama", "causal.prefix", follows=True)).untriaged
    _, findings = published(tmp_path, failing("bamba", "cache.matches-full", follows=True))
    assert "Fails `cache.matches-full` in: bamba." in findings


def test_coverage_counts_each_model_type_once():
    passed = {"causal.no-leak": "pass"}
    runs = [
        Run("causal", "bart", "eager", passed),
        Run("seq2seq", "bart", "eager", passed),
        Run("causal", "blt", "eager", error="It raised."),
        Run("torch", "Transformer", "fast", passed),
    ]
    coverage = Sweep(runs, [], {}, model_types=9).coverage
    assert coverage == "The sweep tries 2 of the 9 model types of transformers, and 1 get a verdict."


def test_the_librarys_model_types_include_those_that_are_not_swept():
    swept = {entry.name for entry in entries() if entry.target.name.startswith("hf:")}
    assert swept | {"wav2vec2", "detr"} <= model_types()
