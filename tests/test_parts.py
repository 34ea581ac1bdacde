"""Norms, attentions, rotations, feed-forwards and skips are found by what they compute, and valid variants pass."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from toys import HEADS, WIDTH, Mixer, Network, Unit, having, headlines, looking_back, report_of, split, unit_with


class Squash(nn.Module):
    def __init__(self, width, unbiased=False):
        super().__init__()
        self.unbiased, self.p, self.q = unbiased, nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        spread = x.var(-1, unbiased=self.unbiased, keepdim=True)
        return self.p * (x - x.mean(-1, keepdim=True)) / (spread + 1e-5).sqrt() + self.q


def test_a_norm_module_is_checked_under_any_name():
    assert having("pass", Unit(norm=Squash)) >= {"norm.statistics", "norm.per-sample", "norm.affine"}
    assert headlines(Unit(norm=lambda width: Squash(width, unbiased=True))) == ["norm.statistics"]


@pytest.mark.parametrize(
    ("formula", "failed"),
    [
        (lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(), []),
        (lambda x: x * (x.pow(2).mean(1, keepdim=True) + 1e-6).rsqrt(), ["norm.per-sample"]),
        (lambda x: x / ((x * x).mean(-1, keepdim=True) + 1e-6), ["norm.statistics"]),
    ],
)
def test_a_norm_that_is_a_line_of_arithmetic_is_checked(formula, failed):
    assert headlines(Unit(norm=lambda width: formula)) == failed


def test_clipping_long_vectors_is_no_norm():
    def clipped(q, k, v):
        return looking_back(q, k, v / v.norm(dim=-1, keepdim=True).clamp(min=2.0))

    assert headlines(Network(unit_with(clipped))) == []


class Standardising(nn.Module):
    """A forecaster that standardises each series over time, and undoes that at the end."""

    def __init__(self):
        super().__init__()
        self.into, self.unit, self.back = nn.Linear(5, WIDTH), Unit(lambda: Mixer(everything)), nn.Linear(WIDTH, 5)

    def forward(self, x):
        spread = (x.var(1, unbiased=False, keepdim=True) + 1e-5).sqrt()
        return self.back(self.unit(self.into(x / spread))) * spread


def everything(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v)


def test_standardising_the_raw_input_over_time_is_no_fault_of_a_norm():
    assert having("pass", Standardising(), only="norm") == {"norm.per-sample", "norm.statistics", "norm.affine"}


class OverAnAxis(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis, self.p = axis, nn.Parameter(torch.ones(WIDTH, 1))

    def forward(self, x):
        return self.p * x * (x.square().mean(self.axis, keepdim=True) + 1e-6).rsqrt()


class ChannelsFirst(Unit):
    def __init__(self, axis):
        super().__init__()
        self.e = OverAnAxis(axis)

    def forward(self, x):
        return self.e(super().forward(x).mT).mT


def test_a_norm_over_channels_passes_and_one_over_positions_does_not():
    assert headlines(ChannelsFirst(axis=1), only="norm") == []
    assert headlines(ChannelsFirst(axis=2), only="norm") == ["norm.per-sample"]


def test_a_feed_forward_is_checked_under_any_name():
    assert having("pass", Unit(), only="ffn") == {"ffn.position-wise", "ffn.nonlinear"}
    assert headlines(Unit(activation=nn.Identity), only="ffn") == ["ffn.nonlinear"]


class Along(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = nn.Sequential(*steps)

    def forward(self, x):
        return self.steps(x.mT).mT


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d, lambda width: nn.GroupNorm(1, width)])
def test_a_convolutional_sublayer_may_mix_positions_under_any_name(norm):
    unit = unit_with(everything)()
    steps = nn.Conv1d(WIDTH, WIDTH, 3, padding=1), norm(WIDTH), nn.GELU(), nn.Conv1d(WIDTH, WIDTH, 1)
    unit.d = type("FeedForward", (Along,), {})(*steps)
    assert headlines(unit, only=["ffn", "norm", "mode"]) == []


def test_a_feed_forward_of_pointwise_convolutions_is_checked():
    unit = Unit()
    unit.d = Along(nn.Conv1d(WIDTH, 2 * WIDTH, 1), nn.Conv1d(2 * WIDTH, WIDTH, 1))
    assert headlines(unit, only="ffn") == ["ffn.nonlinear"]


@pytest.mark.parametrize(("divisor", "failed"), [(12**0.5, []), (12, ["attention.scale"])])
def test_an_einsum_of_three_operands_is_followed(divisor, failed):
    def fused(q, k, v):
        return torch.einsum("bhqk,bhkd,de->bhqe", (q @ k.mT / divisor).softmax(-1), v, torch.eye(12).to(v))

    assert headlines(Mixer(fused), only="attention.scale") == failed


def test_a_layer_that_is_named_for_its_experts_is_no_feed_forward():
    assert having("pass", Network(type("MoELayer", (Unit,), {})), only="ffn") == {"ffn.position-wise", "ffn.nonlinear"}


@pytest.mark.parametrize("mask", [torch.tril, lambda scores: scores * torch.ones_like(scores).tril()])
def test_a_missing_softmax_is_found_under_any_name(mask):
    assert headlines(unit_with(lambda q, k, v: mask(q @ k.mT / 4) @ v)()) == ["softmax.rows-sum-to-one"]


def test_a_state_space_mixer_needs_no_softmax():
    def decaying(c, b, x):
        steps = functional.softplus(b[..., 0]).cumsum(-1)
        decay = (steps[..., None, :] - steps[..., None]).clamp(max=0).exp().tril()
        return (c @ b.mT * decay) @ x

    assert headlines(Mixer(decaying)) == []
    assert headlines(Network(unit_with(decaying))) == []


def rotated(x, stretch=1.0, gain=1.0):
    angles = torch.arange(x.size(-2))[:, None] * stretch * 1e4 ** -torch.arange(0, 1, 2 / x.size(-1))
    first, second = x.chunk(2, -1)
    cos, sin = (gain * angles.cos()).to(x), (gain * angles.sin()).to(x)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class NormedAfterRotation(Mixer):
    def __init__(self, key_stretch):
        super().__init__(self.turn)
        self.key_stretch, self.c, self.d = key_stretch, nn.RMSNorm(12, 1e-6), nn.RMSNorm(12, 1e-6)

    def turn(self, q, k, v):
        return looking_back(self.c(rotated(q)), self.d(rotated(k, self.key_stretch)), v)


def test_a_rotation_is_seen_behind_a_qk_norm():
    assert "position.relative" in having("pass", NormedAfterRotation(1.0), only="position")
    assert headlines(NormedAfterRotation(2.0), only="position") == ["position.relative"]


@pytest.mark.parametrize(("gains", "failed"), [((1.3, 1.3), []), ((1.3, 1.0), ["attention.scale"])])
def test_one_fixed_gain_on_both_qk_norms_is_no_wrong_scale(gains, failed):
    def sharpened(q, k, v):
        return looking_back(functional.rms_norm(q, [12]) * gains[0], functional.rms_norm(k, [12]) * gains[1], v)

    assert headlines(Mixer(sharpened), only="attention.scale") == failed


@pytest.mark.parametrize(("stated", "failed"), [(8.0, []), (None, []), (2.0, ["attention.scale"])])
def test_the_gain_of_yarn_must_be_that_of_the_stated_factor(stated, failed):
    gain = 0.1 * math.log(8.0) + 1
    mixer = Mixer(lambda q, k, v: looking_back(rotated(q, 1 / 8, gain), rotated(k, 1 / 8, gain), v))
    mixer.rope_scaling_factor = stated
    assert headlines(mixer, only="attention.scale") == failed


class Latent(nn.Module):
    """Heads of 10 plain and 6 rotated features. The keys' projection from 20 latent ones is absorbed by the queries."""

    def __init__(self, scaled_for, in_two_products):
        super().__init__()
        self.scaled_for, self.in_two_products = scaled_for, in_two_products
        self.a, self.b, self.c = nn.Linear(WIDTH, HEADS * 16), nn.Linear(WIDTH, 26), nn.Linear(HEADS * 20, WIDTH)
        self.up = nn.Parameter(torch.randn(HEADS, 10, 20))

    def forward(self, x):
        plain, turning = split(self.a(x)).split([10, 6], -1)
        latent, key = self.b(x)[:, None].split([20, 6], -1)
        queries, keys = [plain @ self.up, rotated(turning)], [latent, rotated(key)]
        if self.in_two_products:
            scores = queries[0] @ keys[0].mT + queries[1] @ keys[1].mT
        else:
            scores = torch.cat(queries, -1) @ torch.cat(keys, -1).mT
        return self.c(((scores * self.scaled_for**-0.5).softmax(-1) @ latent).transpose(1, 2).flatten(2))


@pytest.mark.parametrize("in_two_products", [False, True])
def test_absorbed_latent_attention_is_scaled_by_its_own_head_width(in_two_products):
    assert having("pass", Latent(16, in_two_products)) >= {"attention.scale", "position.relative"}
    assert headlines(Latent(16, in_two_products)) == []
    assert headlines(Latent(26, in_two_products)) == ["attention.scale"]


class Adapted(nn.Linear):
    def __init__(self, given, made):
        super().__init__(given, made)
        self.down, self.up = nn.Linear(given, 4, bias=False), nn.Linear(4, made, bias=False)

    def forward(self, x):
        return super().forward(x) + 4 * self.up(self.down(x))


def test_a_low_rank_adapter_is_part_of_its_projection():
    assert headlines(Unit(lambda: Mixer(project=Adapted))) == []
    assert headlines(Mixer(lambda q, k, v: looking_back(2 * q, k, v), Adapted), only="attention") == ["attention.scale"]


class Injecting(Network):
    def __init__(self, step):
        super().__init__()
        self.step, self.share = step, nn.Parameter(torch.ones(2))

    def forward(self, ids):
        x = first = self.embed(ids)
        for unit, share in zip(self.units, self.share, strict=True):
            x = self.step(unit, x, first, share)
        return self.last(x)


@pytest.mark.parametrize(
    ("step", "failed"),
    [
        (lambda unit, x, first, share: unit(x + share * first), []),
        (lambda unit, x, first, share: unit(x) + first, []),
        (lambda unit, x, first, share: unit(x) + x, ["residual.skip-path"]),
    ],
)
def test_the_embeddings_may_be_mixed_in_and_a_layer_may_not_be_skipped_twice(step, failed):
    assert headlines(Injecting(step), only="residual") == failed


class Skipless(Unit):
    def forward(self, x):
        return self.d(self.c(self.b(self.a(x))))


@pytest.mark.parametrize(("unit", "failed"), [(Unit, []), (Skipless, ["residual.skip-path"])])
def test_a_layer_between_projections_is_checked_and_they_are_not(unit, failed):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.into, self.inner, self.back = nn.Linear(WIDTH, WIDTH), unit(), nn.Linear(WIDTH, WIDTH)

        def forward(self, x):
            return self.back(self.inner(self.into(x)))

    assert headlines(Wrapped(), only="residual") == failed


def test_a_borrowed_norm_brings_no_exemption():
    norm = pytest.importorskip("transformers.models.t5.modeling_t5").T5LayerNorm
    assert headlines(Unit(norm=norm)) == []
    assert not report_of(Unit(norm=norm)).notes
    assert headlines(Unit(lambda: Mixer(lambda q, k, v: looking_back(q * 12**0.5, k, v)), norm)) == ["attention.scale"]


@pytest.mark.parametrize(("gain", "failed"), [(1.0, []), (12**0.5, ["attention.scale"])])
def test_a_known_variant_covers_its_own_attention_and_not_the_one_beside_it(gain, failed):
    transformers = pytest.importorskip("transformers")

    class Extended(nn.Module):
        def __init__(self):
            super().__init__()
            config = transformers.T5Config(vocab_size=59, d_model=WIDTH, d_kv=12, d_ff=32, num_layers=1, num_heads=4)
            self.t5 = transformers.T5EncoderModel(config)
            self.unit = unit_with(lambda q, k, v: everything(gain * q, k, v))()

        def forward(self, ids):
            return self.unit(self.t5(ids).last_hidden_state)

    assert headlines(Extended(), only="attention.scale") == failed


class Pooling(nn.Module):
    """A class token and a register in front, both of which its mask covers."""

    def __init__(self, attend=functional.scaled_dot_product_attention, dropped=0):
        super().__init__()
        self.dropped, self.own = dropped, nn.Parameter(torch.randn(1, 2, WIDTH))
        self.unit, self.last = unit_with(attend)(), nn.Linear(WIDTH, 6)

    def forward(self, x, attn_mask=None, is_causal=False):
        if self.training and self.dropped:
            x = x[:, torch.randperm(x.size(1))[self.dropped :]]
        x = torch.cat([self.own.expand(len(x), -1, -1), x], 1)
        return self.last(self.unit(x, attn_mask=attn_mask, is_causal=is_causal)[:, 0])


def test_masks_and_the_causal_flag_are_checked_past_a_class_token():
    assert headlines(Pooling()) == []
    assert having("pass", Pooling()) >= {"mask.zero-weight", "causal.no-leak", "causal.sees-past"}

    def never_causal(q, k, v, attn_mask, is_causal):
        return functional.scaled_dot_product_attention(q, k, v, attn_mask)

    assert headlines(Pooling(never_causal)) == ["causal.no-leak"]


def test_dropping_tokens_in_training_is_no_leak():
    assert headlines(Pooling(dropped=1)) == []


def test_weights_that_are_left_for_a_checkpoint_are_no_finding(monkeypatch):
    class Unfilled(Mixer):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.empty(WIDTH))

        def forward(self, x):
            return super().forward(x) + self.shift

    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        assert headlines(Unfilled) == []
    finally:
        torch.use_deterministic_algorithms(False)
