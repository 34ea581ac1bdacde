"""Sections 3.1 and 3.4: the two stacks, the shared embedding, the loss and greedy decoding."""

import math

import torch
from torch import Tensor, nn

from .attention import KeyValues, look_ahead_mask, padding_mask
from .layers import DecoderLayer, EncoderLayer, PositionalEncoding

Maps = dict[str, Tensor]  # attention weights by sublayer, each (batch, heads, queries, keys)


def shift_right(target: Tensor, start_id: int) -> Tensor:
    """The decoder's input: position t holds output t - 1."""
    return torch.cat([torch.full_like(target[:, :1], start_id), target[:, :-1]], dim=1)


class Transformer(nn.Module):
    """The base model by default. One matrix embeds source and target tokens and projects to logits."""

    def __init__(
        self,
        vocab_size: int,
        d_model: int = 512,
        heads: int = 8,
        layers: int = 6,
        d_ff: int = 2048,
        dropout: float = 0.1,
        pad_id: int = 0,
        start_id: int = 1,
        end_id: int = 2,
    ) -> None:
        super().__init__()
        self.pad_id, self.start_id, self.end_id = pad_id, start_id, end_id
        self.embedding = nn.Embedding(vocab_size, d_model)
        nn.init.normal_(self.embedding.weight, std=d_model**-0.5)
        self.positions = PositionalEncoding()
        self.dropout = nn.Dropout(dropout)
        self.encoder = nn.ModuleList(EncoderLayer(d_model, heads, d_ff, dropout) for _ in range(layers))
        self.decoder = nn.ModuleList(DecoderLayer(d_model, heads, d_ff, dropout) for _ in range(layers))

    def embed(self, tokens: Tensor, offset: int = 0) -> Tensor:
        x = self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim)  # (batch, length, d_model)
        return self.dropout(self.positions(x, offset))

    def encode(self, source: Tensor, maps: Maps | None = None) -> Tensor:
        x, mask = self.embed(source), padding_mask(source, self.pad_id)
        for i, layer in enumerate(self.encoder):
            x, weights = layer(x, mask)
            if maps is not None:
                maps[f"encoder.{i}.self"] = weights
        return x

    def decode(
        self,
        decoder_input: Tensor,
        memory: Tensor,
        memory_mask: Tensor,
        cache: KeyValues | None = None,
        maps: Maps | None = None,
    ) -> Tensor:
        """Logits for each position. With a cache, `decoder_input` holds only the tokens that it has not seen."""
        seen = next(iter(cache.values()))[0].size(2) if cache else 0
        x = self.embed(decoder_input, offset=seen)
        mask = look_ahead_mask(x.size(1), seen + x.size(1), x.device)  # it also hides padding on the right
        for i, layer in enumerate(self.decoder):
            x, self_weights, cross_weights = layer(x, memory, mask, memory_mask, cache)
            if maps is not None:
                maps.update({f"decoder.{i}.self": self_weights, f"decoder.{i}.cross": cross_weights})
        return x @ self.embedding.weight.T  # (batch, length, vocab_size)

    def forward(
        self, source: Tensor, decoder_input: Tensor, cache: KeyValues | None = None, maps: Maps | None = None
    ) -> Tensor:
        """Logits for the token after each decoder position. A dict given as `maps` receives the attention weights."""
        return self.decode(decoder_input, self.encode(source, maps), padding_mask(source, self.pad_id), cache, maps)

    def loss(self, source: Tensor, target: Tensor) -> Tensor:
        """Mean cross-entropy of the target's real tokens, each predicted from those before it."""
        logits = self(source, shift_right(target, self.start_id))
        return nn.functional.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=self.pad_id)

    @torch.no_grad()
    def greedy_decode(self, source: Tensor, max_length: int, use_cache: bool = True) -> Tensor:
        """The likeliest next token, step by step. A sentence is padded after its end token."""
        memory, memory_mask = self.encode(source), padding_mask(source, self.pad_id)
        cache: KeyValues | None = {} if use_cache else None
        tokens = torch.full_like(source[:, :1], self.start_id)
        ended = torch.zeros_like(tokens, dtype=torch.bool)
        while tokens.size(1) <= max_length and not ended.all():
            logits = self.decode(tokens[:, -1:] if use_cache else tokens, memory, memory_mask, cache)
            following = logits[:, -1:].argmax(-1).masked_fill(ended, self.pad_id)  # (batch, 1)
            tokens, ended = torch.cat([tokens, following], dim=1), ended | (following == self.end_id)
        return tokens[:, 1:]
