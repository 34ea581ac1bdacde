"""Faults that only show inside a whole model, and passes that nothing earned."""

import functools

import pytest
import torch
from torch import nn

from spec_transformer import check, reference


def only(target, **options):
    (report,) = check(target, effort="quick", **options).targets
    return report


def statuses(target, **options):
    return {result.id: result.status for result in only(target, **options).results}


class ViT(nn.Module):
    """A class token makes its attention one longer than its input."""

    def __init__(self, image_size=12, patch_size=4, merge=lambda heads: heads.transpose(1, 2).flatten(2)):
        super().__init__()
        self.image_size, self.patch_size, self.merge = image_size, patch_size, merge
        self.patches = nn.Conv2d(3, 48, patch_size, patch_size)
        self.cls = nn.Parameter(torch.zeros(1, 1, 48))
        self.qkv, self.out, self.head = nn.Linear(48, 144), nn.Linear(48, 48), nn.Linear(48, 6)

    def forward(self, image):
        x = torch.cat([self.cls.expand(len(image), -1, -1), self.patches(image).flatten(2).mT], dim=1)
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 12)).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.merge(reference.attention(q, k, v)[0]))
        return self.head(x[:, 0])


def test_heads_are_followed_past_a_class_token():
    assert statuses(ViT(), only="attention.heads") == {"attention.heads": "pass"}
    scrambled = ViT(merge=lambda heads: heads.reshape(len(heads), -1, 48))
    assert statuses(scrambled, only="attention.heads") == {"attention.heads": "fail"}


class Untrainable(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.attention, self.error = reference.MultiHeadAttention(16, 2), error

    def forward(self, x):
        if self.training:
            raise self.error
        return self.attention(x, x, x)[0]


@pytest.mark.parametrize(("error", "verdict"), [(AttributeError, "error"), (NotImplementedError, "pass")])
def test_a_crash_in_train_mode_is_no_verdict_and_a_refusal_is_a_limit(error, verdict):
    assert only(Untrainable(error)).verdict == verdict


def test_a_build_that_cannot_be_checked_is_pointed_out():
    class Attention(reference.MultiHeadAttention):
        def __init__(self, d_model, heads, causal=False):
            super().__init__(d_model, heads)
            if causal:
                raise NotImplementedError

    (report,) = check(Attention, only="causal").targets
    assert "--arg causal=True" in report.notes[0]


def test_precision_does_not_pass_with_nothing_to_compare_with():
    class Float32Norm(nn.LayerNorm):
        def forward(self, x):
            assert x.dtype == torch.float32
            return super().forward(x)

    assert statuses(Float32Norm(16))["numerics.precision"] == "skip"


def test_a_table_that_is_declared_unused_earns_nothing():
    class Attention(reference.MultiHeadAttention):
        def __init__(self):
            super().__init__(16, 2)
            self.register_buffer("positions", torch.randn(8, 16))

    assert statuses(Attention)["position.order-matters"] == "fail"
    assert statuses(Attention, declare={"unused": "positions"})["position.order-matters"] == "skip"


def test_one_number_per_position_is_not_taken_for_a_pooled_output():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.head = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 1)

        def forward(self, x, padding_mask=None):
            return self.head(self.layer(x, src_key_padding_mask=padding_mask)).squeeze(-1)

    report = only(Tagger, declare={"kind": "model"})
    assert (report.verdict, report.profile.value("output")) == ("pass", "sequence")


def test_one_position_cannot_fail_to_have_an_order():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(50, 16), nn.Embedding(80, 16)
            self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

        def forward(self, ids):
            return self.layer(self.tokens(ids) + self.positions.weight[: ids.size(1)])

    assert only(Model, only="position.order-matters", case="batch=1,length=1").verdict == "pass"


def test_a_declaration_for_a_parameter_that_is_not_there_is_pointed_out():
    report = only(reference.attention, declare={"mask.atn_mask": "true=keep"})
    assert "Did you mean 'mask'?" in report.notes[0]


class Block(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention

    def forward(self, x):
        return x + self.attention(x)


class SelfAttention(nn.Module):
    def __init__(self, weigh=lambda scores: scores.softmax(-1), gated=False):
        super().__init__()
        self.weigh, self.qkv = weigh, nn.Linear(16, 48)
        self.gate = nn.Parameter(torch.ones(1)) if gated else 1

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.weigh(q @ k.mT / 4) * self.gate @ v


def test_a_layer_whose_attention_has_no_softmax_fails_until_that_is_declared():
    block, stated = Block(SelfAttention(lambda scores: scores)), {"kind": "layer"}
    assert statuses(block, declare=stated)["softmax.rows-sum-to-one"] == "fail"
    assert only(block, declare=stated | {"weights": "other"}).verdict == "pass"


def test_being_called_fast_does_not_excuse_a_missing_softmax():
    def fast_attention(q, k, v):
        return q @ k.mT @ v

    assert only(fast_attention).verdict == "fail"


@pytest.mark.parametrize(("axis", "status"), [(-1, "pass"), (-2, "fail")])
def test_a_learned_gate_does_not_hide_the_softmax(axis, status):
    attention = SelfAttention(lambda scores: scores.softmax(axis), gated=True)
    assert statuses(attention)["softmax.rows-sum-to-one"] == status


def test_a_decorator_does_not_excuse_a_detached_output():
    class Attention(SelfAttention):
        @functools.wraps(SelfAttention.forward)
        def forward(self, x):
            return super().forward(x).detach()

    class InferenceAttention(SelfAttention):
        forward = torch.no_grad()(SelfAttention.forward)

    assert (only(Attention()).verdict, only(InferenceAttention()).verdict) == ("fail", "pass")


SKIPLESS = """
from torch import nn

class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.attention, self.norm = nn.MultiheadAttention(dim, 4, batch_first=True), nn.LayerNorm(dim)
        self.mlp = nn.Sequential(nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, dim))

    def forward(self, x):
        x = self.norm(x)
        return self.mlp(self.attention(x, x, x)[0])
"""


@pytest.mark.parametrize(
    ("mention", "status"),
    [("# Residual(Block(8))", "fail"), ("'Residual(Block(8))'", "fail"), ("def f(): Residual(Block(8))", "skip")],
)
def test_only_code_can_add_a_layers_skip_from_outside(mention, status, tmp_path):
    (tmp_path / "skipless.py").write_text(SKIPLESS + mention)
    (result,) = check(f"{tmp_path}/skipless.py:Block", only="residual.skip-path").targets[0].results
    assert result.status == status
