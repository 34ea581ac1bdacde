"""Attention kernels to check: torch's own, and a tiled one for the CPU with a switch for each planted fault."""

import torch
from torch.nn import functional
from torch.nn.attention import sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention

TILE = 128
SPLITS = 32
HEAD_WIDTHS = (16, 32, 64, 128)


def sdpa(backend):
    def attention(q, k, v, mask=None, is_causal=False):
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)

    return attention


def flex(kernel=flex_attention):
    def attention(q, k, v, is_causal=False):
        def look_ahead(score, batch, head, query, key):
            return torch.where(key <= query, score, -torch.inf)

        return kernel(q, k, v, look_ahead if is_causal else None)

    return attention


def scattered(q, k, v):
    """Adds up the keys' contributions with `index_add_`, which on CUDA is atomic and so has no fixed order."""
    weights = (q.float() @ k.float().mT * q.size(-1) ** -0.5).softmax(-1)
    pieces = zip(weights.tensor_split(SPLITS, dim=-1), v.float().tensor_split(SPLITS, dim=-2), strict=True)
    parts = torch.stack([share @ values for share, values in pieces])
    into_one = torch.zeros(SPLITS, dtype=torch.long, device=q.device)
    return torch.zeros_like(parts[:1]).index_add_(0, into_one, parts)[0].to(q.dtype)


def tiled(dtype=torch.bfloat16, fault=""):
    """An online softmax over tiles of keys, with float32 accumulators, for one dtype and four head sizes."""
    buffers = {}

    def attention(q, k, v, is_causal=False):
        if {q.dtype, k.dtype, v.dtype} != {dtype} or q.size(-1) not in HEAD_WIDTHS or k.shape != v.shape:
            raise ValueError(f"this kernel takes {dtype} and the head sizes {HEAD_WIDTHS}")
        if fault == "ignores strides":
            v = v.as_strided(v.shape, torch.empty(v.shape).stride())
        queries, keys = torch.arange(q.size(2))[:, None], torch.arange(k.size(2))
        scale = (64 if fault == "assumes a head size" else q.size(-1)) ** -0.5 * (fault != "mean of V")
        top, total, mixed = torch.full_like(q[..., :1], -torch.inf, dtype=torch.float32), 0.0, 0.0
        for tile in keys[: 2048 if fault == "stops at 2048 keys" else None].split(TILE):
            scores = q.float() @ k[:, :, tile].float().mT * scale
            if is_causal:
                scores = scores.masked_fill(tile > queries, -torch.inf)
            if fault == "drops one key in 256":
                scores = scores.masked_fill(tile % 256 == 255, -torch.inf)
            last, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
            weights, decay = (scores - top).exp(), 1.0 if fault == "never rescales" else (last - top).exp()
            total = total * decay + weights.sum(-1, keepdim=True)
            mixed = mixed * decay + weights.to(dtype).float() @ v[:, :, tile].float()
        out = torch.empty(q.shape, dtype=dtype)
        if fault == "reuses its output" and not mixed.requires_grad:
            out = buffers.setdefault(q.shape, out)
        rows = q.size(2) - (fault == "leaves a row unwritten" and q.size(2) % TILE == 1 and q.size(2) > 1)
        out[:, :, :rows] = (mixed / total)[:, :, :rows]
        return out

    return attention
