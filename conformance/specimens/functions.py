"""Attention as bare functions of (batch, heads, length, width)."""

import math

import torch

TILE = 16


def attention(q, k, v, mask=None, causal=False):
    """Keys and values may have fewer heads than the queries."""
    group = q.size(1) // k.size(1)
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = (q / math.sqrt(q.size(-1))) @ k.mT
    allowed = torch.ones_like(scores, dtype=torch.bool)
    if causal:
        allowed = allowed.tril()
    if mask is not None:
        allowed = allowed & mask
    scores = scores.masked_fill(~allowed, torch.finfo(scores.dtype).min)
    weights = scores.softmax(-1)
    return weights @ v


def tiled_attention(q, k, v):
    """An online softmax, which sees one tile of keys at a time."""
    q = q * q.size(-1) ** -0.5
    top = torch.full_like(q[..., :1], -math.inf)
    total, out = 0.0, 0.0
    for start in range(0, k.size(2), TILE):
        scores = q @ k[:, :, start : start + TILE].mT
        new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
        shrink, weights = (top - new_top).exp(), (scores - new_top).exp()
        total = total * shrink + weights.sum(-1, keepdim=True)
        out = out * shrink + weights @ v[:, :, start : start + TILE]
        top = new_top
    return out / total
