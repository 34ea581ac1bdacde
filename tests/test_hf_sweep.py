"""The sweep's own machinery: triage, crashes, resuming, shards and the reports."""

import subprocess
import sys
from dataclasses import replace

import pytest

from conformance.sweep import store
from conformance.sweep.entries import ROOT, entries
from conformance.sweep.publish import publish
from conformance.sweep.results import Problem, Run
from conformance.sweep.test_sweep import attempt
from conformance.sweep.triage import triaged
from spec_transformer.runner.process import Worker


def failing(name, check, text="It leaks."):
    return Run("causal", name, "eager", {check: "fail"}, [Problem(check, text)])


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
