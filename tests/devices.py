"""Small models for the tests of devices and kernels."""

import torch
from torch import nn
from torch.nn import functional


def fused(q, k, v, scale=None):
    """Causal attention on (batch, length, heads, width)."""
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale).transpose(1, 2)


def with_backward(kernel):
    """The forward-only kernel, with the gradients of `fused`."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            ctx.save_for_backward(q, k, v)
            return kernel(q, k, v)

        @staticmethod
        def backward(ctx, incoming):
            return torch.autograd.functional.vjp(fused, ctx.saved_tensors, incoming)[1]

    return Kernel.apply


class SelfAttention(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend, self.qkv, self.out = attend, nn.Linear(64, 192), nn.Linear(64, 64)

    def split(self, x):
        return x.unflatten(-1, (4, 16))

    def forward(self, x):
        q, k, v = map(self.split, self.qkv(x).chunk(3, dim=-1))
        return self.out(self.attend(q, k, v).flatten(2))


class Block(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention, self.norm_1, self.norm_2 = attention, nn.LayerNorm(64), nn.LayerNorm(64)
        self.mlp = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64))

    def forward(self, x):
        x = x + self.attention(self.norm_1(x))
        return x + self.mlp(self.norm_2(x))


class GPT(nn.Module):
    """It has 32 positions, and nothing but its table says so."""

    def __init__(self, attend=fused, attention=SelfAttention):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 64), nn.Embedding(32, 64)
        self.blocks = nn.Sequential(*(Block(attention(attend)) for _ in range(2)))
        self.head = nn.Linear(64, 50)

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))))


class DeviceKeepingGPT(GPT):
    """It makes its positions on the device that it was built for."""

    def __init__(self, device="cpu"):
        super().__init__()
        self.device = device

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=self.device))))
