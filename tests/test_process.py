"""The worker process, without torch."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from spec_transformer.data.errors import NoVerdict
from spec_transformer.runner.process import OutOfMemory, TimedOut, Worker, WorkerLost

JOBS = """\
import ctypes, os, signal, subprocess, sys, time
from spec_transformer.data.errors import NoVerdict
from spec_transformer.runner.serve import emit, retire

def hang():
    print("epoch 1")
    time.sleep(600)

def count(calls=[]):
    print("printing is harmless")
    calls.append(1)
    emit(len(calls))
    return len(calls)

def last_job(): return retire() or 7
def refuse(): raise NoVerdict("no such model")
def segfault(): ctypes.string_at(0)
def leave(): sys.exit(0)
def vanish(): os._exit(0)
def killed(): os.kill(os.getpid(), signal.SIGKILL)
def ask(): input()
def spawn(): return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid

def flood():
    while True:
        print("x" * 100_000)

def hoard():
    kept = b"x" * 300_000_000
    time.sleep(600)
"""


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    with Worker(env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path, memory=2e8) as started:
        yield started


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""
    try:
        process = psutil.Process(pid)
        for _ in range(600):
            if process.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([process], timeout=0.05)[1]:
                return True
    except psutil.NoSuchProcess:
        return True
    return False


def test_state_lasts_between_calls_and_events_arrive(worker):
    events = []
    assert [worker.call("jobs:count", on_event=events.append) for _ in range(2)] == [1, 2]
    assert events == [1, 2]


def test_a_refusal_keeps_the_worker(worker):
    with pytest.raises(NoVerdict, match="no such model"):
        worker.call("jobs:refuse")
    assert worker.call("math:sqrt", 4) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("segfault", "crashed .Segmentation fault"),
        ("leave", r"called exit\(0\)"),
        ("vanish", "exited with status 0"),
        ("killed", "want of memory"),
        ("ask", "EOFError"),
        ("flood", "printed more than 50 MB"),
        ("hoard", "more than 0.2 GB of memory"),
    ],
)
def test_any_other_end_is_named(worker, function, message):
    with pytest.raises(WorkerLost, match=message) as caught:
        worker.call(f"jobs:{function}")
    assert isinstance(caught.value, OutOfMemory) == (function in ("killed", "hoard"))
    assert not worker.alive


def test_a_time_out_gives_the_line_and_the_last_output(worker, tmp_path):
    worker.call("jobs:count")
    with pytest.raises(TimedOut, match="epoch 1") as caught:
        worker.call("jobs:hang", timeout=0.5)
    assert caught.value.frames[0] == (str(tmp_path / "jobs.py"), 7)


def test_a_failed_start_shows_its_cause():
    with Worker(["no_such_module"]) as worker, pytest.raises(WorkerLost, match="No module named 'no_such_module'"):
        worker.call("math:sqrt", 4)


def test_closing_ends_what_the_worker_started(worker):
    pid = worker.call("jobs:spawn")
    worker.close()
    assert has_ended(pid)


def test_a_worker_does_not_outlive_a_killed_parent():
    script = (
        "from spec_transformer.runner.process import Worker\n"
        "worker = Worker()\n"
        "print(worker.call('os:getpid'), flush=True)\n"
        "worker.call('time:sleep', 600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        os.kill(parent.pid, signal.SIGKILL)
    assert has_ended(pid)


def test_a_request_that_the_worker_cannot_read_is_an_error_at_once():
    with Worker() as worker, pytest.raises(WorkerLost, match="could not read its request"):
        worker.call("builtins:id", test_a_request_that_the_worker_cannot_read_is_an_error_at_once, timeout=60)


def test_a_worker_that_retires_answers_and_ends(worker):
    assert worker.call("jobs:last_job") == 7
    assert not worker.alive
