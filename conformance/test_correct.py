"""Every check as a test of its own, on the reference and on torch."""

import pytest
import torch
from torch import nn

from spec_transformer import check, parametrize_with_checks, reference

CORE = ["softmax.rows-sum-to-one", "mask.zero-weight", "residual.shape", "norm.per-sample", "norm.statistics"]
REFERENCE = [
    reference.attention,
    reference.MultiHeadAttention,
    reference.LayerNorm,
    reference.PositionalEncoding,
    reference.EncoderLayer,
    reference.DecoderLayer,
    reference.Transformer,
]
TORCH = [
    "torch.nn.functional:scaled_dot_product_attention",
    "torch.nn:MultiheadAttention",
    "torch.nn:LayerNorm",
    "torch.nn:RMSNorm",
    "torch.nn:TransformerEncoderLayer",
    "torch.nn:TransformerDecoderLayer",
    "torch.nn:Transformer",
]


@parametrize_with_checks(REFERENCE)
def test_reference(check):
    check()


@parametrize_with_checks(TORCH)
def test_torch(check):
    check()


@pytest.mark.parametrize(
    ("target", "core"),
    [
        (torch.nn.functional.scaled_dot_product_attention, CORE[:3]),
        (nn.MultiheadAttention, CORE[:3]),
        (nn.LayerNorm, CORE[2:]),
        (nn.Transformer, CORE),
        (reference.Transformer, CORE),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_core_checks_that_apply_are_not_skipped(target, core):
    results = check(target, only=core, effort="quick").targets[0].results
    assert {result.id: (result.status, result.cases > 0) for result in results} == dict.fromkeys(core, ("pass", True))
