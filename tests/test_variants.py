"""Correct code of unusual build, and the slips that are peculiar to it."""

from dataclasses import dataclass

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


class Core(nn.Module):
    def __init__(self, *, dim, depth, num_latents=4096):
        super().__init__()
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(dim, 2, 32, batch_first=True) for _ in range(depth)))
        self.latents = nn.Parameter(torch.zeros(num_latents, dim))

    def forward(self, x):
        return self.layers(torch.cat([self.latents[:1].expand(len(x), -1, -1), x], 1))


class TextEncoder(nn.Module):
    """It hands its sizes on, and returns a position more than it is given."""

    def __init__(self, dim, **keywords):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, dim), nn.Embedding(80, dim)
        self.core = Core(dim=dim, **keywords)

    def forward(self, ids):
        return self.core(self.tokens(ids) + self.positions.weight[: ids.size(1)])


def test_sizes_that_are_handed_on_and_a_class_token_in_the_output():
    report = only(TextEncoder)
    assert (report.verdict, report.built) == ("pass", "TextEncoder(dim=96, depth=2, num_latents=10)")


def test_a_scale_from_the_wrong_head_width_fails_where_that_is_free():
    class Attention(nn.Module):
        def __init__(self, dim, heads=8, dim_head=64):
            super().__init__()
            self.heads, self.scale, self.qkv = heads, (dim // heads) ** -0.5, nn.Linear(dim, 3 * heads * dim_head)

        def forward(self, x):
            q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            return reference.attention(q, k, v, scale=self.scale)[0].transpose(1, 2).flatten(2)

    assert only(Attention, only="attention.scale").verdict == "fail"


def test_a_function_that_is_told_the_mode_must_heed_it():
    def attention(q, k, v, dropout_p=0.0, training=False):
        return functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout_p)

    assert only(attention, only="mode.deterministic").verdict == "fail"


@dataclass
class Spec:
    d_model: int = 2048


def test_a_dataclass_is_a_config_and_a_time_step_one_number():
    class DenoisingLayer(nn.Module):
        def __init__(self, spec: Spec):
            super().__init__()
            self.steps = nn.Embedding(10, spec.d_model)
            self.layer = nn.TransformerEncoderLayer(spec.d_model, 2, 32, batch_first=True)

        def forward(self, x, timesteps):
            return self.layer(x + self.steps(timesteps)[:, None])

    assert only(DenoisingLayer, declare={"kind": "layer"}).verdict == "pass"
