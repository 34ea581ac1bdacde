"""torch.nn's modules, subclassed and assembled as users do."""

import torch
from torch import nn


class SelfAttention(nn.MultiheadAttention):
    def __init__(self, embed_dim, num_heads):
        super().__init__(embed_dim, num_heads, batch_first=True)

    def forward(self, x, padding_mask=None):
        hidden = None
        if padding_mask is not None:
            hidden = padding_mask[:, None].expand(-1, x.size(1), -1).repeat_interleave(self.num_heads, 0)
        return super().forward(x, x, x, attn_mask=hidden, need_weights=False)[0]


class LayerNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x)


class EncoderLayer(nn.TransformerEncoderLayer):
    def __init__(self, d_model, nhead, dim_feedforward):
        super().__init__(d_model, nhead, dim_feedforward, batch_first=True)


class DecoderLayer(nn.TransformerDecoderLayer):
    def __init__(self, d_model, nhead, dim_feedforward):
        super().__init__(d_model, nhead, dim_feedforward, batch_first=True)

    def forward(self, tgt, memory, memory_key_padding_mask=None):
        future = torch.ones(tgt.size(1), tgt.size(1), dtype=torch.bool, device=tgt.device).triu(1)
        return super().forward(tgt, memory, future, memory_key_padding_mask=memory_key_padding_mask)


class Classifier(nn.Module):
    def __init__(self, vocab_size, d_model, nhead, dim_feedforward, max_len):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(vocab_size, d_model), nn.Embedding(max_len, d_model)
        self.layer = nn.TransformerEncoderLayer(d_model, nhead, dim_feedforward, batch_first=True)
        self.head = nn.Linear(d_model, 5)

    def forward(self, tokens, padding_mask=None):
        hidden = torch.zeros_like(tokens, dtype=torch.bool) if padding_mask is None else padding_mask
        x = self.embedding(tokens) + self.positions.weight[: tokens.size(1)]
        x = self.layer(x, src_key_padding_mask=hidden).masked_fill(hidden[..., None], 0.0)
        return self.head(x.sum(1) / (~hidden).sum(1, keepdim=True))
