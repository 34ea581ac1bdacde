"""An error names its cause, and the user's line where there is one."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from command import run
from devices import GPT, fused
from torch import nn

from spec_transformer import check
from spec_transformer.runner import engine


def error_of(target):
    return check(target, effort="quick").targets[0].error


def test_a_failure_to_build_shows_the_line():
    class Attention(nn.Module):
        def __init__(self, dim):
            if dim != 1000:
                raise AssertionError

    assert "AssertionError (" in error_of(Attention)
    assert "test_errors.py:24: raise AssertionError)" in error_of(Attention)


def test_a_failure_to_call_shows_the_line_and_none_inside_torch():
    def attention(q, k, v):
        return nn.Linear(1000, 1)(q)

    assert "test_errors.py:32: return nn.Linear(1000, 1)(q))" in error_of(attention)


def test_all_missing_arguments_are_named_at_once():
    class Attention(nn.Module):
        def __init__(self, flavour: str, dim: int, mood: str): ...

    assert "`flavour`, `mood`. Give them with --arg flavour=VALUE --arg mood=VALUE." in error_of(Attention)


def test_an_error_while_finding_the_cause_leaves_the_failure_and_a_note(monkeypatch):
    monkeypatch.setattr(engine, "explain", lambda failure: 1 / 0)
    (report,) = check(GPT(lambda q, k, v: fused(q, k, v, 1.0)), only="attention.scale").targets
    assert report.verdict == "fail"
    assert "The cause of attention.scale is not known" in report.notes[0]
    assert "ZeroDivisionError" in report.notes[0]


class TooManyRequests(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(429)
        self.send_header("Retry-After", "0")
        self.send_header("RateLimit", '"api";r=0;t=0')
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *arguments): ...


def test_a_hub_that_limits_requests_is_named(tmp_path):
    pytest.importorskip("transformers")
    with HTTPServer(("127.0.0.1", 0), TooManyRequests) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": os.fspath(tmp_path)}
        done = run(tmp_path, "check", "hf:some/model", **hub, NO_PROXY="127.0.0.1", HF_HUB_OFFLINE="0")
        server.shutdown()
    assert done.returncode == 2
    assert "the hub answered 429" in done.stdout
