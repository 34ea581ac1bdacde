"""An outside test of the oracle: it gives the outputs that the onnx package ships for four of its operators."""

import importlib
from dataclasses import dataclass

import numpy
import pytest
import torch

from spec_transformer import reference
from spec_transformer.primitives.formula import expect_formula, holds
from spec_transformer.primitives.oracle import Oracle
from spec_transformer.subject import Inputs

onnx = pytest.importorskip("onnx")

WEIGHTS = (
    3  # the qk_matmul_output_mode that returns the softmax. The others return scores, which the reference does not
)
FEATURES = {
    "Attention": {
        *("is_causal", "scale", "softcap", "q_num_heads", "kv_num_heads", "left_window_size", "right_window_size"),
        *("qk_matmul_output_mode", "softmax_precision"),
    },
    "LayerNormalization": {"axis", "epsilon"},
    "RMSNormalization": {"axis", "epsilon"},
    "RotaryEmbedding": {"interleaved", "rotary_embedding_dim", "num_heads"},
}


@dataclass
class Example:
    name: str
    operator: str
    options: dict
    given: list  # by position in the operator's schema, with None where an input is left out
    expected: list


def by_position(names, arrays):
    def tensor(array):
        if array.dtype.name == "bfloat16":
            return torch.tensor(array.astype(numpy.float32)).bfloat16()
        return torch.tensor(array)

    left = iter(arrays)
    return [tensor(next(left)) if name else None for name in (*names, *[""] * (7 - len(names)))]


def examples():
    """Importing an operator's module records its cases. The public collector would build those of all operators."""
    cases = importlib.import_module("onnx.backend.test.case.node")
    state = numpy.random.get_state()
    for operator in FEATURES:
        importlib.import_module(f"{cases.__name__}.{operator.lower()}")
    numpy.random.set_state(state)
    for case in cases._NodeTestCases:
        node, *others = case.model.graph.node
        if node.op_type in FEATURES and not others:  # an expanded case is the same data on a graph of simpler nodes
            options = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            given, expected = map(by_position, (node.input, node.output), case.data_sets[0])
            yield Example(case.name, node.op_type, options, given, expected)


def attention_oracle(example):
    """Caches, lengths and windows all come down to which keys a query may read."""
    options, (q, k, v, mask, past_k, past_v, lengths) = example.options, example.given
    heads = options.get("q_num_heads"), options.get("kv_num_heads"), options.get("kv_num_heads")
    q, k, v = (
        t.unflatten(2, (n, -1)) if t.ndim == 3 else t.transpose(1, 2) for t, n in zip((q, k, v), heads, strict=True)
    )
    offset, bias = 0, None
    if past_k is not None:
        k, v, offset = (
            torch.cat([past_k.transpose(1, 2), k], 1),
            torch.cat([past_v.transpose(1, 2), v], 1),
            past_k.size(2),
        )
    keys = torch.arange(k.size(1))
    allowed = torch.ones(q.size(0), 1, q.size(1), len(keys), dtype=torch.bool)
    if lengths is not None:
        allowed, offset = allowed & (keys < lengths.view(-1, 1, 1, 1)), lengths.view(-1, 1, 1, 1) - q.size(1)
    ahead = keys - (torch.arange(q.size(1))[:, None] + offset)
    back, on = (
        options.get("left_window_size", -1),
        0 if options.get("is_causal") else options.get("right_window_size", -1),
    )
    allowed = allowed & ((ahead >= -back) | (back < 0)) & ((ahead <= on) | (on < 0))
    if mask is not None:
        mask = mask if mask.is_floating_point() else mask.double().log()
        mask = torch.nn.functional.pad(mask, (0, len(keys) - mask.size(-1)), value=-torch.inf)
        allowed, bias = allowed & mask.isfinite(), mask.nan_to_num(neginf=0.0)
    scale = options.get("scale", q.size(-1) ** -0.5)
    return Oracle(Inputs(q, k, v, cross=True), allowed, allowed.any(-1).any(1), scale, bias, options.get("softcap"))


def attention(example, dtype):
    out = attention_oracle(example)(dtype)
    return out.flatten(2) if example.given[0].ndim == 3 else out.transpose(1, 2)


def norm(example, dtype):
    x, gain, shift = (None if t is None else t.to(dtype) for t in example.given[:3])
    statistic = reference.layer_norm if example.operator == "LayerNormalization" else reference.rms_norm
    normed = statistic(x.flatten(example.options.get("axis", -1)), example.options.get("epsilon", 1e-5))
    return normed.reshape(x.shape) * gain + (0 if shift is None else shift)


def rotary(example, dtype):
    """The tables are random numbers and no angles, so the result is cos * x + sin * (x turned by a right angle)."""
    options, (x, cos, sin, positions) = example.options, example.given[:4]
    interleaved = bool(options.get("interleaved"))
    headed = (x.unflatten(2, (options["num_heads"], -1)).transpose(1, 2) if x.ndim == 3 else x).to(dtype)
    turning, still = headed.tensor_split([options.get("rotary_embedding_dim") or headed.size(-1)], dim=-1)
    out = 0
    for table, angle in ((cos, 0.0), (sin, torch.pi / 2)):
        rows = (table if positions is None else table[positions])[:, None].to(dtype)
        factors = rows.repeat_interleave(2, -1) if interleaved else rows.tile(2)
        out = out + factors * reference.rotate(turning, torch.tensor([angle], dtype=torch.float64), 1.0, interleaved)
    out = torch.cat([out, still], -1)
    return out.transpose(1, 2).flatten(2) if x.ndim == 3 else out


FORMULAS = {"Attention": attention, "LayerNormalization": norm, "RMSNormalization": norm, "RotaryEmbedding": rotary}
EXAMPLES = list(examples())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_reference_gives_the_shipped_output(example):
    if beyond := example.options.keys() - FEATURES[example.operator]:
        pytest.skip(f"the reference has no {', '.join(sorted(beyond))}")
    out, formula = example.expected[0], lambda dtype: FORMULAS[example.operator](example, dtype)
    expect_formula(out, formula, "the output differs", out.dtype)
    assert not holds(out * 1.2, formula, out.dtype), "the tolerance is too wide to tell anything"
    if example.options.get("qk_matmul_output_mode") == WEIGHTS:
        oracle = attention_oracle(example)
        expect_formula(example.expected[3], lambda dtype: oracle.attend(dtype)[1], "the weights differ", out.dtype)


def test_every_operator_has_cases():
    assert {example.operator for example in EXAMPLES} == FEATURES.keys()
