"""`compare` accepts faithful ports, and names the part where an unfaithful one departs."""

import pytest
import torch
from ports import GPT2, Llama, planted, rotary
from torch import nn
from torch.nn import functional

from spec_transformer import compare, reference

TORCH_LAYER = "torch.nn:TransformerEncoderLayer"


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def passed(report):
    assert report, report
    return [result.id for result in report.results if result.status == "pass"]


def test_the_reference_layer_is_torchs():
    report = compare(reference.EncoderLayer, TORCH_LAYER)
    assert passed(report) == ["forward", "backward"]
    assert {(match.a, match.b) for match in report.weights} >= {
        ("self_attention.w_k.weight", "self_attn.in_proj_weight[96:192]"),
        ("self_attention.w_v.bias", "self_attn.in_proj_bias[192:288]"),
    }


def test_the_reference_decoder_layer_is_torchs():
    report = compare(reference.DecoderLayer, nn.TransformerDecoderLayer, effort="quick")
    assert passed(report) == ["forward", "backward", "cached"]


def test_a_gpt2_from_scratch_is_the_librarys():
    report = compare("hf:gpt2", GPT2)
    assert passed(report) == ["forward", "backward", "cached"]
    assert ("transformer.h.1.attn.c_attn.weight.T[0:96]", "blocks.1.attention.query.weight") in {
        (match.a, match.b) for match in report.weights
    }


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_llama_with_a_fused_gate_is_the_librarys(dtype):
    assert passed(compare("hf:llama", Llama, dtype=dtype, effort="quick")) == ["forward", "backward", "cached"]


def test_eager_attention_is_sdpa():
    eager, sdpa = ({"attn_implementation": name} for name in ("eager", "sdpa"))
    report = compare("hf:llama", "hf:llama", arguments_a=eager, arguments_b=sdpa, effort="quick")
    assert passed(report) == ["forward", "backward", "cached"]
    assert {match.by for match in report.weights} == {"name"}
    assert "eager" in report.targets[0].built and "sdpa" in report.targets[1].built


def test_a_class_is_built_at_the_size_of_the_other():
    layer = nn.TransformerEncoderLayer(32, 8, 48, batch_first=True)
    before = [weight.clone() for weight in layer.parameters()]
    report = compare(reference.EncoderLayer, layer, effort="quick")
    assert report, report
    assert "d_model=32, heads=8, d_ff=48" in report.targets[0].built
    assert all(map(torch.equal, before, layer.parameters()))


# name: the port, the part that is changed, the change, the aspect that shows it, and the part to name in the original
PLANTED = {
    "exact GELU": (GPT2, "blocks.1.feed_forward", {"activation": functional.gelu}, "forward", "h.1.mlp.act"),
    "eps": (GPT2, "blocks.1.second_norm", {"eps": 1e-6}, "forward", "h.1.ln_2"),
    "eps of the last norm": (GPT2, "last_norm", {"eps": 1e-12}, "forward", "ln_f"),
    "unbiased variance": (GPT2, "blocks.0.first_norm", {"correction": 1}, "forward", "h.0.ln_1"),
    "scale": (GPT2, "blocks.1.attention", {"scale": 96**-0.5}, "forward", "h.1.attn"),
    "mask off by one": (GPT2, "blocks.0.attention", {"ahead": 1}, "forward", "h.0.attn"),
    "soft cap": (GPT2, "blocks.1.attention", {"cap": 50.0}, "forward", "h.1.attn"),
    "damped residual": (GPT2, "blocks.1", {"branch": 0.99}, "forward", "h.1"),
    "rotary pairing": (Llama, "blocks.1.attention", {"turn": rotary(interleaved=True)}, "forward", "1.self_attn"),
    "rotary base": (Llama, "blocks.0.attention", {"turn": rotary(base=5e5)}, "forward", "0.self_attn"),
    "detached keys": (GPT2, "blocks.1.attention", {"through": torch.Tensor.detach}, "backward", "h.1.attn"),
    "cache in 16 bits": (GPT2, "blocks.1.attention", {"stored": lambda k: k.bfloat16().float()}, "cached", ""),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_difference_is_placed(name):
    port, path, change, aspect, original = PLANTED[name]
    report = compare(f"hf:{port.__name__.lower()}", planted(port(), path, **change), effort="quick")
    assert report.verdict == "fail", report
    assert (report.divergence.id, report.counterpart.part) == (aspect, path), report
    assert original in report.divergence.part, report
