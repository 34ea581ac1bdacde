"""Standalone scripts, for each way in which a target is loaded and built. conformance/test_matrix.py has each check."""

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from command import ATTENTION, FAULTY, run
from imported import forget_project_modules

from spec_transformer.data.request import Options, Target
from spec_transformer.runner.target import check_target

LAYER = """\
import torch

class Attention(torch.nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.inner = torch.nn.MultiheadAttention(cfg.d_model, cfg["heads"])

    def forward(self, x):
        return self.inner(x, x, x)[0] + FAULT * x.mean(1, keepdim=True)

class Settings(dict):
    d_model = 16

attention = Attention(Settings(heads=2))
"""
PADDING = """\
import torch

class Encoder(torch.nn.Module):
    def __init__(self, vocab_size, dim, heads, pad_id=0):
        super().__init__()
        self.pad_id, self.embedding = pad_id, torch.nn.Embedding(vocab_size, dim)
        self.attention = torch.nn.MultiheadAttention(dim, heads, batch_first=True)

    def forward(self, tokens):
        x = self.embedding(tokens)
        return self.attention(x, x, x, key_padding_mask=tokens == self.pad_id)[0] + FAULT * x.roll(1, 1) / 50
"""
SET_UP = """\
import torch

class CausalAttention(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.inner = torch.nn.MultiheadAttention(dim, 2, batch_first=True)

    def setup_caches(self, max_batch_size, max_seq_length):
        self.future = torch.ones(max_seq_length, max_seq_length, dtype=torch.bool).triu(1 + FAULT)

    def forward(self, x):
        return self.inner(x, x, x, attn_mask=self.future[: x.size(1), : x.size(1)])[0]
"""
WINDOW = """\
import torch

def sliding_window_attention(q, k, v, window=4):
    distance = torch.arange(q.size(-2))[:, None] - torch.arange(k.size(-2))
    allowed = (distance >= 0) & (distance < window + 3 * FAULT)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, allowed)
"""
REUSED = """\
import torch

class Norm(torch.nn.Module):
    def forward(self, x):
        if not FAULT or getattr(self, "out", x[:0]).shape != x.shape:
            self.out = torch.empty_like(x)
        return self.out.copy_(torch.nn.functional.layer_norm(x, x.shape[-1:]))
"""
ARRAYS = """\
import numpy as np

def attention(q, k, v):
    scores = q @ np.swapaxes(k, -1, -2) / q.shape[-1] ** (0.5 + FAULT)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v
"""
UNSCALED = """\
import torch

class Attention(torch.nn.Module):
    def __init__(self, dim=16):
        super().__init__()
        self.q, self.k, self.v = (torch.nn.Linear(dim, dim) for _ in range(3))

    def forward(self, x):
        scores = self.q(x) @ self.k(x).mT / x.size(-1) ** (0.5 - FAULT / 2)
        return scores.softmax(-1) @ self.v(x)

def build():
    return Attention()

model = Attention()
"""
CACHE_CLASS = """\
import torch

class KVCache:
    def __init__(self):
        self.past = []

class CausalAttention(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.inner = torch.nn.MultiheadAttention(dim, 2, batch_first=True)

    def forward(self, x, cache: KVCache | None = None):
        cache = cache or KVCache()
        cache.past = [*cache.past[FAULT:], x]
        keys = torch.cat(cache.past, 1)
        future = torch.ones(x.size(1), keys.size(1), dtype=torch.bool).triu(keys.size(1) - x.size(1) + 1)
        return self.inner(x, keys, keys, attn_mask=future)[0]
"""
SOFTMAX_TWICE = """\
import torch

class Encoder(torch.nn.Module):
    def __init__(self, vocab_size, dim):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(vocab_size, dim), torch.nn.Linear(dim, vocab_size)
        self.attention = torch.nn.MultiheadAttention(dim, 2, batch_first=True)

    def forward(self, tokens, targets=None):
        x = self.embedding(tokens)
        logits = self.head(x + self.attention(x, x, x)[0])
        scores = logits.softmax(-1) if FAULT else logits
        return logits, None if targets is None else torch.nn.functional.cross_entropy(scores.mT, targets)
"""
TIME_FIRST = {"only": ("batch",), "declared": {"layout": "TBD"}}
SCALE = {"only": ("attention.scale",)}
TARGETS = {
    "a config of no class": (LAYER, "bag.py:Attention", TIME_FIRST),
    "an instance": (LAYER, "instance.py:attention", TIME_FIRST),
    "an odd path": (LAYER, "my-project/2nd try.py:Attention", TIME_FIRST),
    "a dot in the file's name": (LAYER, "layer.v2.py:Attention", TIME_FIRST),
    "a keyword as the file's name": (LAYER, "try.py:Attention", TIME_FIRST),
    "bfloat16": (LAYER, "half.py:Attention", {**TIME_FIRST, "dtype": "bfloat16", "seed": 3}),
    "a pad id": (PADDING, "padding.py:Encoder", {"only": ("mask.zero-weight",), "declared": {"pad_id": 0}}),
    "setup": (SET_UP, "set_up.py:CausalAttention", {"only": ("causal",)}),
    "a window": (WINDOW, "window.py:sliding_window_attention", {"only": ("mask.window",)}),
    "a buffer": (REUSED, "reused.py:Norm", {"only": ("mode.deterministic",)}),
    "NumPy": (ARRAYS, "arrays.py:attention", SCALE),
    "labels that the caller shifts": (SOFTMAX_TWICE, "scored.py:Encoder", {"only": ("loss.shift",)}),
    "a class called Attention": (UNSCALED, "named.py:Attention", SCALE),
    "a factory called build": (UNSCALED, "factory.py:build", SCALE),
    "an instance called model": (UNSCALED, "train.py:model", SCALE),
    "a cache class in a renamed file": (CACHE_CLASS, "cached.v2.py:CausalAttention", {"only": ("cache.matches-full",)}),
}


def script_of(name, declared=None, **options):
    """The script of the one headline failure. The folders that the check puts on the path are taken off again."""
    target = Target(name, declared=declared or {})
    with mock.patch.object(sys, "path", list(sys.path)):
        report = check_target(target, Options(effort="quick", scripts=True, **options))
    (script,) = [result.script for result in report.results if result.status == "fail" and not result.follows]
    return script


def outcome(script):
    """What the script exits with, when it imports the target anew."""
    Path("show.py").write_text(script)
    forget_project_modules()
    with torch.random.fork_rng():
        return runpy.run_path("show.py")["main"]()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_importer_cache", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize(("source", "target", "options"), TARGETS.values(), ids=TARGETS)
def test_it_fails_until_the_fault_is_fixed(source, target, options):
    file = Path(target.partition(":")[0])
    file.parent.mkdir(exist_ok=True)
    file.write_text(source.replace("FAULT", "1"))
    script = script_of(target, **options)
    assert outcome(script)
    file.write_text(source.replace("FAULT", "0"))
    assert outcome(script) is None


@pytest.mark.parametrize(
    ("helper", "target", "import_line"),
    [
        ("src/in_src.py", "uses_src.py", "from in_src import attention as inner"),
        ("odd-name/relative.py", "odd-name/uses_relative.py", "from .relative import attention as inner"),
    ],
    ids=["from src", "relative, in a folder of an odd name"],
)
def test_it_finds_what_the_target_imports(helper, target, import_line):
    Path(helper).parent.mkdir()
    Path(helper).write_text(FAULTY)
    Path(target).write_text(f"{import_line}\ndef attention(q, k, v): return inner(q, k, v)")
    assert outcome(script_of(f"{target}:attention", only=("softmax",)))


def test_a_model_of_the_hub_is_rebuilt_with_the_same_weights():
    pytest.importorskip("transformers")
    script = script_of("hf:bert", {"causal": True}, only=("causal.no-leak",))
    seen, due = map(float, re.findall(r"-?\d+\.\d+", outcome(script))[:2])
    assert abs(seen - due) == pytest.approx(float(re.search(r"by (\d[\d.]*)", script)[1]), rel=0.05)


def test_the_command_saves_a_script_that_python_runs(tmp_path, capsys):
    Path("kernel.py").write_text(FAULTY)
    run(tmp_path, "check", "kernel.py:attention", "--only", "softmax", "--effort", "quick", "--save-scripts", "bugs")
    (script,) = Path("bugs").iterdir()
    assert "spec_transformer" not in script.read_text()
    faulty = run(tmp_path, str(script), command=[sys.executable, "-B"])
    assert faulty.returncode == 1
    assert faulty.stderr.startswith("softmax.rows-sum-to-one fails. ")
    Path("kernel.py").write_text(ATTENTION)
    with torch.random.fork_rng():
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out == "The fault is gone.\n"
