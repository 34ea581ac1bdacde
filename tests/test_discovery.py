"""Conventions are found, intent is read from statements, and what cannot be checked says why."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from spec_transformer import check, reference
from spec_transformer.data.names import role


def only(target, /, **options):
    (report,) = check(target, effort="quick", **options).targets
    return report


def failed(report):
    return {result.id for result in report.results if result.status == "fail"}


@pytest.mark.parametrize(
    ("found", "names"),
    [
        ("width", ["d_model", "n_embd", "embed_dim", "dim", "normalized_shape", "idim"]),
        ("heads", ["nhead", "n_heads", "numHeads", "h", "num_attention_heads"]),
        ("kv_heads", ["num_key_value_heads", "n_kv_groups", "n_local_heads"]),
        ("head_width", ["dim_head", "d_k", "head_size"]),
        ("ff", ["d_ff", "dim_feedforward", "intermediate_size", "mlp_dim"]),
        ("length", ["max_len", "block_size", "n_positions", "context_length"]),
        ("depth", ["N", "n_layer", "num_encoder_layers", "depth"]),
        ("dropout", ["attn_pdrop", "drop_rate", "dropout"]),
        ("pad", ["pad_id", "padding_idx", "src_pad_idx"]),
    ],
)
def test_a_role_is_read_from_the_words_of_a_name(found, names):
    assert {name: role("constructor", name) for name in names} == dict.fromkeys(names, found)


@pytest.mark.parametrize(
    ("meaning", "to_keep"),
    [("true=keep", lambda m: m), ("true=hide", torch.logical_not), ("lengths", None)],
)
def test_a_masks_meaning_is_probed(meaning, to_keep):
    def attention(q, k, v, mask=None):
        return reference.attention(q, k, v, None if mask is None else to_keep(mask)[:, None, None])[0]

    def attention_by_length(q, k, v, valid_lens):
        return reference.attention(q, k, v, (torch.arange(k.size(2)) < valid_lens[:, None])[:, None, None])[0]

    report = only(attention if to_keep else attention_by_length)
    assert report.verdict == "pass"
    assert report.profile.value("mask.mask" if to_keep else "mask.valid_lens") == meaning


def test_a_declared_meaning_turns_the_opposite_one_into_a_failure():
    report = only(reference.attention, declare={"mask.mask": "true=hide"})
    assert "mask.zero-weight" in failed(report)


def test_a_mask_that_raises_on_every_form_gives_no_verdict():
    def attention(q, k, v, mask=None):
        assert mask is None
        return reference.attention(q, k, v)[0]

    report = only(attention)
    assert report.verdict == "error"
    assert "mask_shape.mask" in next(result.reason for result in report.results if result.status == "error")


def test_packed_queries_keys_and_values_are_found():
    def attention(qkv):
        return reference.attention(*qkv.permute(2, 0, 3, 1, 4))[0].transpose(1, 2)

    report = only(attention)
    assert (report.verdict, report.kind) == ("pass", "attention-function")


class Encoder(nn.Module):
    def __init__(self, vocab_size, width):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.layers = nn.ModuleList(reference.EncoderLayer(width, 4, width) for _ in range(2))

    def forward(self, ids):
        x = reference.PositionalEncoding()(self.embedding(ids))
        for layer in self.layers:
            x, _ = layer(x)
        return self.head(x)


class TinyGPT(Encoder):
    pass


def test_seeing_the_future_costs_the_verdict_where_nothing_states_the_intent_and_fails_where_something_does():
    assert only(Encoder).verdict == "pass"
    undecided = only(type("Network", (Encoder,), {}))
    assert undecided.verdict == "error"
    assert "sees future tokens" in next(result.reason for result in undecided.results if result.status == "error")
    assert "causal.no-leak" in failed(only(Encoder, causal=True))
    assert "causal.no-leak" in failed(only(TinyGPT))


@dataclass
class HugeConfig:
    d_model: int = 65536
    num_heads: int = 512


class ConfiguredAttention(reference.MultiHeadAttention):
    def __init__(self, config: HugeConfig):
        super().__init__(config.d_model, config.num_heads)


class ReadAttention(reference.MultiHeadAttention):
    def __init__(self, cfg: dict):
        super().__init__(cfg["emb_dim"], cfg["n_heads"])


class UnshrinkableAttention(reference.MultiHeadAttention):
    def __init__(self):
        super().__init__(65536, 512)


@pytest.mark.parametrize("target", [ConfiguredAttention, ReadAttention])
def test_a_config_is_built_small(target):
    report = only(target)
    assert report.verdict == "pass"
    assert "=96" in report.built


def test_billions_of_parameters_are_refused_before_they_are_allocated():
    assert "million numbers" in only(UnshrinkableAttention).error


def test_an_unknown_argument_gets_the_nearest_match():
    assert "'d_model'" in only(reference.MultiHeadAttention, arguments={"d_modle": 32}).error


@pytest.mark.parametrize("target", [nn.Linear(4, 4), nn.GRU(4, 4), len])
def test_other_code_gets_no_verdict(target):
    report = only(target)
    assert report.verdict == "error"
    assert "--declare kind=" in report.error


def test_a_refused_length_is_a_limit_and_no_failure():
    def attention(q, k, v):
        assert q.size(-2) % 4 == 0 == k.size(-2) % 4
        return reference.attention(q, k, v)[0]

    report = only(attention, declare={"layout": "BHTD"})
    assert report.verdict == "pass"
    assert "steps of 4" in report.profile.value("lengths")


class FlaggedAttention(reference.MultiHeadAttention):
    def __init__(self, d_model, heads, fused=False):
        super().__init__(d_model, heads)
        self.fused = fused

    def forward(self, x, mask=None):
        return super().forward(x, x, x, None if self.fused else mask)[0]


def test_deep_effort_finds_a_fault_behind_a_flag():
    assert check(FlaggedAttention, only="mask.zero-weight").verdict == "pass"
    (result,) = check(FlaggedAttention, only="mask.zero-weight", effort="deep").targets[0].results
    assert (result.status, result.arguments) == ("fail", {"fused": True})


def test_a_required_length_may_be_each_samples():
    class Attention(reference.MultiHeadAttention):
        def forward(self, x, keys_length):
            return super().forward(x, x, x, torch.arange(x.size(1)) < keys_length.view(-1, 1, 1, 1))[0]

    report = only(Attention)
    assert (report.verdict, report.profile.value("mask.keys_length")) == ("pass", "lengths")


def test_a_subclass_that_sets_a_flag_is_not_held_to_its_default():
    class Attention(reference.MultiHeadAttention):
        def __init__(self, d_model, heads, causal=False):
            super().__init__(d_model, heads)
            self.look_ahead = causal

        def forward(self, x):
            return super().forward(x, x, x, reference.look_ahead_mask(x.size(1), x.size(1)) | (not self.look_ahead))[0]

    class DecoderAttention(Attention):
        def __init__(self, **keywords):
            super().__init__(causal=True, **keywords)

    report = only(DecoderAttention)
    assert (report.verdict, report.profile.value("causal")) == ("pass", True)


def test_a_cache_with_no_telling_name_is_found_by_its_memory():
    class CausalAttention(reference.MultiHeadAttention):
        def forward(self, x, start_pos=0):
            self.so_far = torch.cat([self.so_far[:, :start_pos], x], 1) if start_pos else x
            mask = reference.look_ahead_mask(x.size(1), self.so_far.size(1))
            return super().forward(x, self.so_far, self.so_far, mask)[0]

    report = only(CausalAttention, only="cache")
    assert (report.verdict, report.profile.value("cache")) == ("pass", "kept inside, given start_pos")
