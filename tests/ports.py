"""Ports to compare: a GPT-2 and a Llama written from their descriptions, with switches that plant differences."""

import math

import torch
from torch import nn
from torch.nn import functional


class Attention(nn.Module):
    """Keys are projected first, and by a layer of their own, unlike GPT-2's fused and transposed projection."""

    def __init__(self, width, heads, bias=True):
        super().__init__()
        self.heads = heads
        self.key, self.query, self.value, self.out = (nn.Linear(width, width, bias) for _ in range(4))
        self.scale = (width // heads) ** -0.5
        self.ahead = 0  # later positions that the mask lets through
        self.cap = None
        self.turn = lambda x, start: x
        self.through = lambda keys: keys  # before they are used
        self.stored = lambda keys: keys  # on their way into the cache

    def forward(self, x, past):
        k, q, v = (
            each(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (self.key, self.query, self.value)
        )
        start = 0 if past is None else past[0].size(2)
        q, k = self.turn(q, start), self.through(self.turn(k, start))
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        scores = q @ k.mT * self.scale
        scores = self.cap * torch.tanh(scores / self.cap) if self.cap else scores
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 + start + self.ahead)
        mixed = scores.masked_fill(future, -torch.inf).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2)), (self.stored(k), v)


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))
        self.gain = nn.Parameter(torch.ones(width))
        self.eps = 1e-5
        self.correction = 0

    def forward(self, x):
        variance = x.var(-1, correction=self.correction, keepdim=True)
        return self.shift + self.gain * (x - x.mean(-1, keepdim=True)) / torch.sqrt(variance + self.eps)


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.activation = gelu

    def forward(self, x):
        return self.down(self.activation(self.up(x)))


class Block(nn.Module):
    def __init__(self, first_norm, attention, second_norm, feed_forward):
        super().__init__()
        self.first_norm = first_norm
        self.attention = attention
        self.second_norm = second_norm
        self.feed_forward = feed_forward
        self.branch = 1.0

    def forward(self, x, past):
        attended, present = self.attention(self.first_norm(x), past)
        x = x + self.branch * attended
        return x + self.feed_forward(self.second_norm(x)), present


class GPT2(nn.Module):
    def __init__(self, vocab_size=101, width=96, heads=4, depth=2, max_length=160):
        super().__init__()
        self.places = nn.Embedding(max_length, width)
        self.tokens = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(
            Block(Norm(width), Attention(width, heads), Norm(width), FeedForward(width)) for _ in range(depth)
        )
        self.last_norm = Norm(width)

    def forward(self, ids, cache=None):
        start = cache[0][0].size(2) if cache else 0
        x = self.places(torch.arange(start, start + ids.size(1))) + self.tokens(ids)
        presents = []
        for block, past in zip(self.blocks, cache or [None] * len(self.blocks), strict=True):
            x, present = block(x, past)
            presents.append(present)
        return self.last_norm(x) @ self.tokens.weight.T, presents


def rotary(base=10000.0, interleaved=False):
    def turn(x, start):
        angles = torch.arange(start, start + x.size(2))[:, None] * base ** -(torch.arange(0, x.size(3), 2) / x.size(3))
        a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1).to(x)

    return turn


class Gated(nn.Module):
    """One matrix holds both inputs of the gate, and the activated half comes second."""

    def __init__(self, width, d_ff):
        super().__init__()
        self.both = nn.Linear(width, 2 * d_ff, bias=False)
        self.down = nn.Linear(d_ff, width, bias=False)

    def forward(self, x):
        plain, gate = self.both(x).chunk(2, -1)
        return self.down(plain * functional.silu(gate))


class Llama(nn.Module):
    def __init__(self, vocab_size=101, width=96, heads=4, depth=2, d_ff=160):
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(
            Block(nn.RMSNorm(width, 1e-6), Attention(width, heads, False), nn.RMSNorm(width, 1e-6), Gated(width, d_ff))
            for _ in range(depth)
        )
        for block in self.blocks:
            block.attention.turn = rotary()
        self.last_norm = nn.RMSNorm(width, 1e-6)
        self.head = nn.Linear(width, vocab_size, bias=False)

    def forward(self, ids):
        x = self.tokens(ids)
        for block in self.blocks:
            x, _ = block(x, None)
        return self.head(self.last_norm(x))


def planted(model, path, **changes):
    """The model, with some attributes of one part changed."""
    for name, value in changes.items():
        setattr(model.get_submodule(path), name, value)
    return model
