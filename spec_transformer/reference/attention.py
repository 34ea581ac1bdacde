"""Section 3.2: scaled dot-product attention, its masks, and multi-head attention."""

import math

import torch
from torch import Tensor, nn

KeyValues = dict[nn.Module, tuple[Tensor, Tensor]]  # a decoding cache: what each self-attention has seen so far


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, scale: float | None = None, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Equation 1, softmax(Q K^T / sqrt(d_k)) V, and its weights. A query that may see no key gives zeros."""
    scale = 1 / math.sqrt(q.size(-1)) if scale is None else scale
    scores = (q * scale) @ k.mT  # (..., queries, keys)
    if bias is not None:
        scores = scores + bias
    if mask is None:
        weights = scores.softmax(-1)
    else:
        weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1).masked_fill(~mask, 0.0)
    return weights @ v, weights  # (..., queries, d_v)


def padding_mask(tokens: Tensor, pad_id: int) -> Tensor:
    """Hide padding from every query."""
    return (tokens != pad_id)[:, None, None, :]  # (batch, 1, 1, keys)


def look_ahead_mask(queries: int, keys: int, device: torch.device | None = None) -> Tensor:
    """Hide later positions. The queries are the last of the keys' positions."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


class MultiHeadAttention(nn.Module):
    """Concat(head_1, ..., head_h) W_O, where head_i = Attention(Q W_Q_i, K W_K_i, V W_V_i)."""

    def __init__(self, d_model: int = 512, heads: int = 8) -> None:
        super().__init__()
        if d_model % heads:
            raise ValueError(f"d_model ({d_model}) must be a multiple of heads ({heads})")
        self.heads = heads
        self.w_q = nn.Linear(d_model, d_model)
        self.w_k = nn.Linear(d_model, d_model)
        self.w_v = nn.Linear(d_model, d_model)
        self.w_o = nn.Linear(d_model, d_model)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (batch, heads, length, d_k)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, cache: KeyValues | None = None
    ) -> tuple[Tensor, Tensor]:
        q, k, v = self.split(self.w_q(query)), self.split(self.w_k(key)), self.split(self.w_v(value))
        if cache is not None:
            if self in cache:
                past_k, past_v = cache[self]
                k, v = torch.cat([past_k, k], dim=2), torch.cat([past_v, v], dim=2)
            cache[self] = k, v
        heads, weights = attention(q, k, v, mask)
        return self.w_o(heads.transpose(1, 2).flatten(2)), weights  # (batch, queries, d_model)
