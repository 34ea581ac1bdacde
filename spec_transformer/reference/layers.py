"""Sections 3.1, 3.3 and 3.5: the sublayers, the layers made of them, and positions."""

import torch
from torch import Tensor, nn

from .attention import KeyValues, MultiHeadAttention


def layer_norm(x: Tensor, eps: float = 1e-5) -> Tensor:
    """Give each position's features mean 0 and variance 1."""
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.square().mean(-1, keepdim=True) + eps)


class LayerNorm(nn.Module):
    """`layer_norm` with a learned gain and shift per feature."""

    def __init__(self, d_model: int = 512, eps: float = 1e-5) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(d_model))
        self.shift = nn.Parameter(torch.zeros(d_model))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * layer_norm(x, self.eps) + self.shift


class FeedForward(nn.Module):
    """Equation 2: max(0, x W_1 + b_1) W_2 + b_2."""

    def __init__(self, d_model: int = 512, d_ff: int = 2048) -> None:
        super().__init__()
        self.w_1 = nn.Linear(d_model, d_ff)
        self.w_2 = nn.Linear(d_ff, d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(self.w_1(x).relu())


def sinusoids(positions: Tensor, d_model: int, base: float = 10000.0) -> Tensor:
    """PE(pos, 2i) = sin(pos / base^(2i / d_model)), and PE(pos, 2i + 1) its cosine, in float64."""
    two_i = torch.arange(0, d_model, 2, dtype=torch.float64, device=positions.device)
    angles = positions[..., None] / base ** (two_i / d_model)  # (length, d_model / 2)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :d_model]


class PositionalEncoding(nn.Module):
    """Add the sinusoids of positions offset, offset + 1, ..."""

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:
        positions = torch.arange(offset, offset + x.size(1), device=x.device)
        return x + sinusoids(positions, x.size(2)).to(x.dtype)


class EncoderLayer(nn.Module):
    """Self-attention, then feed-forward, each as LayerNorm(x + Sublayer(x)). Also returns the attention weights."""

    def __init__(self, d_model: int = 512, heads: int = 8, d_ff: int = 2048, dropout: float = 0.1) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(d_model, heads)
        self.feed_forward = FeedForward(d_model, d_ff)
        self.norm_1 = LayerNorm(d_model)
        self.norm_2 = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        attended, weights = self.self_attention(x, x, x, mask)
        x = self.norm_1(x + self.dropout(attended))
        return self.norm_2(x + self.dropout(self.feed_forward(x))), weights


class DecoderLayer(nn.Module):
    """An encoder layer with a third sublayer, which attends over the encoder's output."""

    def __init__(self, d_model: int = 512, heads: int = 8, d_ff: int = 2048, dropout: float = 0.1) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(d_model, heads)
        self.cross_attention = MultiHeadAttention(d_model, heads)
        self.feed_forward = FeedForward(d_model, d_ff)
        self.norm_1 = LayerNorm(d_model)
        self.norm_2 = LayerNorm(d_model)
        self.norm_3 = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: KeyValues | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        attended, self_weights = self.self_attention(x, x, x, mask, cache)
        x = self.norm_1(x + self.dropout(attended))
        attended, cross_weights = self.cross_attention(x, memory, memory, memory_mask)
        x = self.norm_2(x + self.dropout(attended))
        return self.norm_3(x + self.dropout(self.feed_forward(x))), self_weights, cross_weights
