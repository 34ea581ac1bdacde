"""A pass accounts for everything: what was not exercised is named, and nothing is compared with itself."""

import json
import sys

import pytest
import torch
from command import ATTENTION, run
from torch import nn
from toys import WIDTH, Network, Unit, having, headlines, report_of

from spec_transformer import check

OPTIONS = """\
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self, dim, gated=False):
        super().__init__()
        self.gated, self.qkv, self.adapter = gated, nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def forward(self, x, gain=1.0):
        if x.ndim != 3:
            raise ValueError("three axes")
        out = nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1))
        if self.gated:
            out = out * x.sigmoid()
        return gain * out

    def adapt(self, x):
        return self.adapter(x)
"""


def test_the_output_ends_with_what_was_not_checked(tmp_path):
    (tmp_path / "model.py").write_text(OPTIONS)
    done = run(tmp_path, "check", "model.py", "--json", "report.json")
    (target,) = json.loads((tmp_path / "report.json").read_text())["targets"]
    assert done.returncode == 0, done.stdout
    assert [entry["what"] for entry in target["unchecked"]] == ["gain", "Attention.adapt", "gated=False", "adapter"]
    assert target["coverage"] == {"lines": 6, "run": 4, "missed": {"model.py": [14, 18]}}
    assert "2 of its 6 lines never ran: model.py:14, 18" in done.stdout.partition("Not checked:")[2]


def test_deep_effort_reaches_the_lines_behind_a_flag(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(OPTIONS)
    monkeypatch.chdir(tmp_path)
    (target,) = check("model.py", effort="deep", only="residual").targets
    assert target.coverage.missed == {"model.py": [18]}
    assert "gated=False" not in [entry.what for entry in target.unchecked]


def test_a_debugger_s_trace_function_is_put_back():
    def tracer(frame, event, argument):
        return None

    earlier = sys.gettrace()
    sys.settrace(tracer)
    try:
        report_of(Unit(), only="residual")
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)


def test_a_hidden_model_is_not_compared_with_itself():
    model = Network().eval()

    @torch.no_grad()
    def gpt(ids):
        return model(ids)

    report = report_of(gpt, only=["numerics.precision", "mode.paths-agree", "causal"])
    assert {result.id for result in report.results if result.unearned} == {"numerics.precision", "mode.paths-agree"}
    assert having("pass", Network()) >= {"numerics.precision", "mode.paths-agree"}


def test_a_baseline_of_release_0_2_0_accepts_a_pass_that_is_now_unearned(tmp_path):
    @torch.no_grad()
    def attention(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v)

    def status(keep_coverage):
        stored = check(attention, only="mode").to_json()
        for result in stored["targets"][0]["results"]:
            result["status"] = "pass"
        if not keep_coverage:
            del stored["targets"][0]["coverage"], stored["targets"][0]["unchecked"]
        (tmp_path / "base.json").write_text(json.dumps(stored))
        return check(attention, only="mode", baseline=tmp_path / "base.json").verdict

    assert (status(keep_coverage=False), status(keep_coverage=True)) == ("pass", "fail")


def apply(module, x, wanted=False):
    return module(x) if wanted else x


class Passing(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.unit = nn.LayerNorm(WIDTH), Unit()

    def forward(self, x):
        return self.unit(apply(self.before, x))


class Choosing(Unit):
    first = False

    def forward(self, x):
        x = x + self.b(self.a(x) if self.first else x)
        return x + self.d(self.c(x))


def test_a_module_that_no_path_calls_fails_and_one_behind_an_option_is_named():
    assert headlines(Passing(), only="grad") == ["grad.reaches-parameters"]
    assert headlines(Choosing(), only="grad") == []
    assert "a" in [entry.what for entry in report_of(Choosing(), only="grad").unchecked]


class TwoTowers(Network):
    def __init__(self):
        super().__init__()
        self.vision, self.critic = Network(), nn.Linear(WIDTH, 1)

    def look(self, patches):
        return self.vision(patches)


def value_of(model, states):
    return model.critic(states)


def test_a_tower_that_is_not_fed_and_a_head_that_other_code_calls_are_named():
    assert headlines(TwoTowers()) == []
    assert {"vision", "critic"} <= {entry.what for entry in report_of(TwoTowers(), only="grad").unchecked}


def statuses_in(folder, text, monkeypatch):
    (folder / "model.py").write_text(ATTENTION + text)
    monkeypatch.chdir(folder)
    return {report.target.partition(":")[2]: report.verdict for report in check("model.py", effort="quick").targets}


@pytest.mark.parametrize(
    ("text", "name", "verdict"),
    [
        ("def padded(q, k, v, mask):\n    return attention(q, k, v)", "padded", "fail"),
        ("def with_mask(q, k, v, mask):\n    return attention(q, k, v)", "with_mask", "fail"),
        ("def _quick(q, k, v):\n    return (q @ k.mT).softmax(-1) @ v", "_quick", "fail"),
        ("def layer(x, w):\n    open('ran', 'w')\n    return x + attention(x @ w, x, x)", "layer", "error"),
        ("class Heads:\n    def run(self, x):\n        return (x @ x.T).softmax(-1) @ x", "Heads", "error"),
        (
            "class Look(torch.nn.Module):\n    def forward(self, x):\n"
            "        p = torch.einsum('bid,bjd->bij', x, x).softmax(1)\n        return torch.bmm(p, x)",
            "Look",
            "fail",
        ),
    ],
)
def test_a_file_leaves_out_no_attention_without_saying_so(text, name, verdict, tmp_path, monkeypatch):
    assert statuses_in(tmp_path, text, monkeypatch) == {"attention": "pass", name: verdict}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "def demo(length=8):\n    x = torch.randn(length, 4)\n    return attention(x, x, x)",
        "def agrees(x):\n    return torch.allclose(attention(x, x, x), x)",
        "def show(x):\n    print(attention(x, x, x))",
        "def contrastive(a, b):\n    return -(a @ b.T).softmax(-1).diagonal().log().mean()",
        "def make_mask(q, k, v):\n    return q[..., :1] > 0",
        "class Router(torch.nn.Module):\n    def forward(self, x):\n        return (x @ self.w).softmax(-1) @ x",
    ],
)
def test_a_helper_costs_nothing(text, tmp_path, monkeypatch):
    assert statuses_in(tmp_path, text, monkeypatch) == {"attention": "pass"}


def test_a_cache_class_in_the_next_file_is_found_and_that_script_is_not_run(tmp_path):
    (tmp_path / "engine.py").write_text(
        "class KVCache:\n    kept = None\n\nopen('ran', 'w')\n",
    )
    (tmp_path / "model.py").write_text(
        "import torch\n\n"
        "class Attention(torch.nn.Module):\n"
        "    def __init__(self, dim):\n"
        "        super().__init__()\n"
        "        self.qkv = torch.nn.Linear(dim, 3 * dim)\n\n"
        "    def forward(self, x, kv_cache=None):\n"
        "        q, k, v = self.qkv(x).chunk(3, -1)\n"
        "        if kv_cache is not None:\n"
        "            if kv_cache.kept:\n"
        "                k, v = (torch.cat(pair, 1) for pair in zip(kv_cache.kept, (k, v)))\n"
        "            kv_cache.kept = k, v\n"
        "        return torch.nn.functional.scaled_dot_product_attention(q, k, v)\n"
    )
    done = run(tmp_path, "check", "model.py", "--only", "cache")
    assert (done.returncode, "cache: a KVCache" in done.stdout) == (0, True), done.stdout
    assert not (tmp_path / "ran").exists()
