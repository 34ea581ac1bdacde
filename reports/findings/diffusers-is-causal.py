"""diffusers' Attention ignores is_causal."""

import torch
from diffusers.models.attention_processor import Attention

torch.manual_seed(0)
attention, x = Attention(query_dim=32, is_causal=True).eval(), torch.randn(1, 4, 32)
other = torch.cat([x[:, :-1], torch.randn(1, 1, 32)], dim=1)
gap = (attention(x)[:, 0] - attention(other)[:, 0]).abs().max().item()
print(f"With is_causal=True, the last token moves position 0 by {gap:.2g}")
assert gap > 1e-2
