"""A language model of today: pre-norm, RMSNorm, rotary positions, grouped queries and a gated feed-forward."""

import math

import torch
from torch import nn
from torch.nn import functional


class RMSNorm(nn.Module):
    def __init__(self, dim, eps=1e-5):
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)


class Rotary(nn.Module):
    def __init__(self, head_dim, base=10000.0):
        super().__init__()
        self.register_buffer("freqs", base ** (-torch.arange(0, head_dim, 2) / head_dim))

    def forward(self, x, offset=0):
        angles = torch.arange(offset, offset + x.size(2), device=x.device)[:, None] * self.freqs
        cos, sin = angles.cos(), angles.sin()
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


class CausalAttention(nn.Module):
    def __init__(self, dim, heads, kv_heads, dropout=0.0):
        super().__init__()
        self.heads, self.group, self.head_dim, self.dropout = heads, heads // kv_heads, dim // heads, dropout
        self.query = nn.Linear(dim, dim, bias=False)
        self.key = nn.Linear(dim, kv_heads * self.head_dim, bias=False)
        self.value = nn.Linear(dim, kv_heads * self.head_dim, bias=False)
        self.out = nn.Linear(dim, dim, bias=False)
        self.rotary = Rotary(self.head_dim)

    def split(self, x):
        return x.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def forward(self, x, padding_mask=None, cache=None):
        q, k, v = self.split(self.query(x)), self.split(self.key(x)), self.split(self.value(x))
        seen = cache[self][0].size(2) if cache and self in cache else 0
        q, k = self.rotary(q, seen), self.rotary(k, seen)
        if seen:
            k, v = torch.cat([cache[self][0], k], 2), torch.cat([cache[self][1], v], 2)
        if cache is not None:
            cache[self] = k, v
        k, v = k.repeat_interleave(self.group, 1), v.repeat_interleave(self.group, 1)
        positions = torch.arange(k.size(2), device=x.device)
        distance = positions[seen:, None] - positions
        allowed = distance >= 0
        if padding_mask is not None:
            allowed = allowed & padding_mask[:, None, None, :]
        scores = q @ k.mT / math.sqrt(self.head_dim)
        scores = scores.masked_fill(~allowed, torch.finfo(scores.dtype).min)
        weights = scores.softmax(-1)
        weights = functional.dropout(weights, self.dropout, self.training)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, dim, d_ff):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(dim, d_ff), nn.Linear(dim, d_ff), nn.Linear(d_ff, dim)

    def forward(self, x):
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Experts(nn.Module):
    """Each position goes to the two feed-forwards that its router likes best."""

    def __init__(self, dim, d_ff):
        super().__init__()
        self.router = nn.Linear(dim, 4)
        self.experts = nn.ModuleList(FeedForward(dim, d_ff) for _ in range(4))

    def forward(self, x):
        rows = x.flatten(0, 1)
        scores, chosen = self.router(rows).topk(2)
        shares, out = scores.softmax(-1), torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            row, rank = (chosen == number).nonzero(as_tuple=True)
            out = out.index_add(0, row, shares[row, rank, None] * expert(rows[row]))
        return out.view_as(x)


class Block(nn.Module):
    def __init__(self, dim, heads, kv_heads, d_ff, dropout=0.0):
        super().__init__()
        self.attention = CausalAttention(dim, heads, kv_heads, dropout)
        self.feed_forward = FeedForward(dim, d_ff)
        self.norm_1, self.norm_2 = RMSNorm(dim), RMSNorm(dim)

    def forward(self, x, padding_mask=None, cache=None):
        x = x + self.attention(self.norm_1(x), padding_mask, cache)
        return x + self.feed_forward(self.norm_2(x))


class LanguageModel(nn.Module):
    def __init__(self, vocab_size, dim, heads, kv_heads, d_ff, depth, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, dim)
        self.blocks = nn.ModuleList(Block(dim, heads, kv_heads, d_ff, dropout) for _ in range(depth))
        self.norm = RMSNorm(dim)
        self.head = nn.Linear(dim, vocab_size, bias=False)

    def forward(self, tokens, padding_mask=None, cache=None):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, padding_mask, cache)
        return self.head(self.norm(x))
