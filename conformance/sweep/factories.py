"""Targets that are put together from parts, as their libraries' manuals show."""

from importlib import import_module

from torch import nn

WIDTH = 96
HEADS = 4
DEPTH = 2
FEED_FORWARD = 160


def torch_encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, HEADS, FEED_FORWARD, batch_first=True), DEPTH)


def torch_decoder():
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, HEADS, FEED_FORWARD, batch_first=True), DEPTH)


class CachingDecoder(nn.Module):
    """x-transformers hands its cache back among its intermediates. This keeps it in a dict."""

    def __init__(self, **options):
        super().__init__()
        self.inner = _x_transformer("Decoder", **options)

    def forward(self, x, mask=None, cache=None):
        if cache is None:
            return self.inner(x, mask=mask)
        step = {"cache": cache.get("past"), "cache_age": x.size(1), "input_not_include_cache": True}
        logits, cache["past"] = self.inner(x, self_attn_kv_mask=mask, return_intermediates=True, **step)
        return logits


def _x_transformer(stack, **options):
    library = import_module("x_transformers")
    layers = getattr(library, stack)(dim=WIDTH, depth=DEPTH, heads=HEADS, attn_dim_head=32, **options)
    return library.TransformerWrapper(num_tokens=101, max_seq_len=160, attn_layers=layers)


def x_encoder():
    return _x_transformer("Encoder")


def x_decoder():
    return CachingDecoder()


def x_rotary_decoder():
    return CachingDecoder(rotary_pos_emb=True, attn_kv_heads=2, use_rmsnorm=True, ff_glu=True, attn_flash=True)


def x_alibi_decoder():
    return CachingDecoder(alibi_pos_bias=True)
