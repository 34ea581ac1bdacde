"""Targets that misbehave, through the command. tests/test_process.py has every way in which a worker can end."""

import json
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest
from command import ATTENTION, COMMAND, FAULTY, run

SEGFAULT = "import ctypes\ndef attention(q, k, v):\n    ctypes.string_at(0)\n"
OLD_REPORT = '{"format": 1, "verdict": "error", "targets": []}'
TRAINING = """\
import pathlib, time
def train():
    pathlib.Path('signs/started').touch()
    time.sleep(600)
A = B = train()
"""


def test_the_other_targets_still_get_their_verdicts(tmp_path):
    files = {
        "crash.py": SEGFAULT,
        "leave.py": "def attention(q, k, v):\n    raise SystemExit(0)\n",
        "chatty.py": ATTENTION.replace("    scores = q", "    print(q.shape)\n    scores = q"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = run(tmp_path, "check", *(f"{name}:attention" for name in files), "--effort", "quick", "--json", "r.json")
    crash, leave, chatty = json.loads((tmp_path / "r.json").read_text())["targets"]
    assert done.returncode == 2
    assert [target["verdict"] for target in (crash, leave, chatty)] == ["error", "error", "pass"]
    assert "Segmentation fault" in crash["error"]
    assert "crash.py:3" in crash["error"]
    assert "exit" in leave["error"]
    assert "torch.Size" not in done.stdout + done.stderr


def test_a_time_out_keeps_the_results_so_far(tmp_path):
    hanging = FAULTY.replace("    scores = q", "    while q.requires_grad and q.size(2) > 7: pass\n    scores = q")
    (tmp_path / "slow.py").write_text(hanging)
    done = run(tmp_path, "check", "slow.py:attention", "--only", "softmax,grad", "--timeout", "5", "--json", "r.json")
    (report,) = json.loads((tmp_path / "r.json").read_text())["targets"]
    statuses = {result["id"]: result["status"] for result in report["results"]}
    assert (statuses["softmax.rows-sum-to-one"], statuses["grad.matches-numeric"]) == ("fail", "error")
    assert done.returncode == 1
    assert "FAIL softmax.rows-sum-to-one" in done.stdout
    assert "timed out" in done.stdout


def test_a_needed_statement_that_hangs_times_out_and_says_so(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    done = run(tmp_path, "check", "train.py:A", "--timeout", "1")
    printed = " ".join(done.stdout.split())
    assert done.returncode == 2
    assert "timed out after 1 s while it was being imported, at train.py:4" in printed
    assert "The target depends on this statement" in printed


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_stopping_leaves_no_child_and_the_old_report(tmp_path, stop, monkeypatch):
    (tmp_path / "signs").mkdir()
    monkeypatch.setenv("SPEC_TRANSFORMER_WRITABLE", "signs")
    (tmp_path / "train.py").write_text(TRAINING)
    (tmp_path / "r.json").write_text(OLD_REPORT)
    words = ["check", "train.py:A", "train.py:B", "--json", "r.json"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit SIGINT as ignored
    with subprocess.Popen(
        [*COMMAND, *words], cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as parent:
        while not (tmp_path / "signs/started").exists() and parent.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(stop)
        assert parent.communicate(timeout=60)[1] == "spec-transformer: interrupted\n"
    assert parent.returncode == 130
    assert [child.is_running() for child in children] == [False]
    assert {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {
        "train.py": TRAINING,
        "r.json": OLD_REPORT,
        "started": "",
    }
