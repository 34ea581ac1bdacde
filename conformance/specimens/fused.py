"""A language model built from a config: learned positions, torch's fused attention, and a loss."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass
class Config:
    vocab_size: int = 50000
    max_len: int = 2048
    width: int = 1024
    heads: int = 16
    depth: int = 24
    dropout: float = 0.0


class CausalAttention(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.qkv, self.out = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        rate = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.attention = CausalAttention(config)
        self.up, self.down = nn.Linear(config.width, 2 * config.width), nn.Linear(2 * config.width, config.width)
        self.norm_1, self.norm_2 = nn.LayerNorm(config.width), nn.LayerNorm(config.width)

    def forward(self, x):
        x = x + self.attention(self.norm_1(x))
        return x + self.down(functional.gelu(self.up(self.norm_2(x))))


class LanguageModel(nn.Module):
    def __init__(self, config: Config):
        super().__init__()
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.positions = nn.Embedding(config.max_len, config.width)
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.depth)))
        self.head = nn.Linear(config.width, config.vocab_size)

    def forward(self, tokens, labels=None):
        x = self.embedding(tokens) + self.positions(torch.arange(tokens.size(1), device=tokens.device))
        logits = self.head(self.blocks(x))
        if labels is None:
            return logits, None
        scored, due = logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        return logits, functional.cross_entropy(scored, due, ignore_index=-100)
