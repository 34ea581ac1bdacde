"""A fault planted in each of ten architectures is caught, by a check that passes without it."""

import inspect
import textwrap
from importlib import import_module

import pytest

import spec_transformer

# Model type, the function that is edited, the edit, and the check that must fail.
# Each edit must fit the source of both the oldest and the newest transformers.
PLANTS = [
    ("llama", "LlamaAttention.forward", "scaling=self.scaling", "scaling=self.scaling**2", "attention.scale"),
    (
        "gpt2",
        "GPT2Block.forward",
        "residual + feed_forward_hidden_states",
        "feed_forward_hidden_states",
        "residual.skip-path",
    ),
    (
        "bert",
        "eager_attention_forward",
        "attn_weights + attention_mask",
        "attn_weights + attention_mask.clamp(-10)",
        "mask.zero-weight",
    ),
    ("t5", "T5LayerNorm.forward", "mean(-1, keepdim=True)", "mean((1, 2), keepdim=True)", "norm.per-sample"),
    ("qwen2", "rotate_half", "(-x2, x1)", "(x2, x1)", "position.relative"),
    (
        "mistral",
        "MistralModel.forward",
        "else create_sliding_window_causal_mask",
        "else create_causal_mask",
        "mask.window",
    ),
    ("gemma", "GemmaModel.forward", "get_seq_length()", "get_seq_length() * 0", "cache.matches-full"),
    ("gpt_neox", "eager_attention_forward", "attn_weights + ", "attn_weights + 0 * ", "causal.no-leak"),
    ("bart", "eager_attention_forward", "dim=-1", "dim=-2", "softmax.rows-sum-to-one"),
    ("distilbert", "FFN.ff_chunk", "self.activation(x)", "x", "ffn.nonlinear"),
]


def status(model_type, check):
    report = spec_transformer.check(f"hf:{model_type}", arguments={"attn_implementation": "eager"}, only=check)
    return next(result.status for result in report.targets[0].results if result.id == check)


def plant(monkeypatch, model_type, path, old, new):
    """Swap the function's code for that of its edited source, under whatever decorates it."""
    function = module = import_module(f"transformers.models.{model_type}.modeling_{model_type}")
    for name in path.split("."):
        function = getattr(function, name)
    function = inspect.unwrap(function)
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{path} has changed in this release of transformers"
    edited = textwrap.indent(source[source.index("def ") :].replace(old, new), "    ")
    scope = dict(vars(module))
    exec(f"class Holder:\n{edited}", scope)  # in a class, so that a method's super() compiles
    monkeypatch.setattr(function, "__code__", getattr(scope["Holder"], function.__name__).__code__)


@pytest.mark.parametrize(("model_type", "path", "old", "new", "check"), PLANTS, ids=[row[0] for row in PLANTS])
def test_the_fault_is_caught(monkeypatch, model_type, path, old, new, check):
    assert status(model_type, check) == "pass"
    plant(monkeypatch, model_type, path, old, new)
    assert status(model_type, check) == "fail"
