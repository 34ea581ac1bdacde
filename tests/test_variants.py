"""Correct code of unusual build, and the slips that are peculiar to it."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from spec_transformer import check, reference


def only(target, **options):
    (report,) = check(target, effort="quick", **options).targets
    return report


def layer():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)


class AdaptiveNorm(nn.LayerNorm):
    def __init__(self):
        super().__init__(16)
        self.adapt = nn.Linear(4, 16)

    def forward(self, x, speaker=None):
        return super().forward(x) + (0 if speaker is None else self.adapt(speaker))


class UNetEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.join = nn.ModuleList([layer(), layer()]), nn.Linear(32, 16)

    def forward(self, x):
        return self.layers[1](self.join(torch.cat([self.layers[0](x), x], -1)))


class AutocastLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = reference.MultiHeadAttention(16, 2)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return x + self.attention(x, x, x)[0]


class PositionsOfTokens(nn.Module):
    def forward(self, tokens):
        _, length = tokens.shape
        return reference.sinusoids(torch.arange(length), 16).float().expand(len(tokens), -1, -1)


@pytest.mark.parametrize(
    ("target", "id", "status"),
    [
        (AdaptiveNorm, "norm.affine", "pass"),
        (UNetEncoder, "residual.skip-path", "pass"),
        (AutocastLayer, "numerics.precision", "skip"),
        (PositionsOfTokens, "batch.independent", "pass"),
    ],
)
def test_it_raises_no_false_alarm(target, id, status):
    assert only(target, only=id).results[0].status == status


@pytest.mark.parametrize(
    ("shift", "verdict"),
    [(lambda labels: functional.pad(labels[:, :-1], (1, 0)), "pass"), (lambda labels: labels.roll(1, 1), "fail")],
    ids=["shifted", "rolled"],
)
def test_labels_are_shifted_and_not_rolled(shift, verdict):
    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = reference.Transformer(50, d_model=16, heads=2, d_ff=32, layers=1)

        def forward(self, source, decoder_input_ids=None, labels=None):
            logits = self.inner(source, shift(labels) if decoder_input_ids is None else decoder_input_ids)
            return logits if labels is None else (logits, functional.cross_entropy(logits.mT, labels))

    assert only(Translator, only="loss.shift").verdict == verdict


def test_lengths_that_the_causal_flag_drops_fail():
    def attention(q, k, v, kv_lengths=None, causal=False):
        allowed = torch.ones(q.size(2), k.size(2), dtype=torch.bool)
        if causal:
            allowed = reference.look_ahead_mask(q.size(2), k.size(2))
        elif kv_lengths is not None:
            allowed = torch.arange(k.size(2)) < kv_lengths[:, None, None, None]
        return reference.attention(q, k, v, allowed)[0]

    assert "is dropped when causality" in only(attention, only="mask.combines").results[0].cause


def test_a_second_cache_for_another_mode_is_left_alone():
    class CausalAttention(reference.MultiHeadAttention):
        def forward(self, x, cache=None, draft_cache=None):
            assert draft_cache is None
            past = x if cache is None else torch.cat([cache, x], 1)
            return super().forward(x, past, past, reference.look_ahead_mask(x.size(1), past.size(1)))[0], past

    assert only(CausalAttention, only="cache").verdict == "pass"


def test_lazy_weights_are_explained():
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.LazyLinear(48)

    assert "builds and calls it" in only(Attention).error


@pytest.mark.parametrize(("counted", "verdict"), [("always", "pass"), ("in the prefill", "fail")])
def test_positions_that_skip_the_padding_do_so_in_cached_steps_too(counted, verdict):
    class CausalAttention(reference.MultiHeadAttention):
        def forward(self, x, padding_mask=None, cache=None):
            seen = 0 if cache is None else cache.size(1)
            real = torch.ones(len(x), seen + x.size(1), dtype=torch.bool) if padding_mask is None else padding_mask
            counts = torch.ones_like(real) if seen and counted != "always" else real
            x = x + counts.cumsum(1)[:, seen:, None].sin()
            past = torch.cat([cache, x], 1) if seen else x
            mask = reference.look_ahead_mask(x.size(1), past.size(1)) & real[:, None, None]
            return super().forward(x, past, past, mask)[0], past

    assert only(CausalAttention, only="mask.combines").verdict == verdict
