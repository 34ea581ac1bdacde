"""OpenAI's Whisper ignores what its mask holds on the SDPA path."""

import torch
from whisper.model import MultiHeadAttention, disable_sdpa

torch.manual_seed(0)
attention, x, hides_nothing = MultiHeadAttention(32, 2), torch.randn(1, 4, 32), torch.zeros(4, 4)
fused = attention(x, mask=hides_nothing)[0]
with disable_sdpa():
    gap = (fused - attention(x, mask=hides_nothing)[0]).abs().max().item()
print(f"Given a mask that hides nothing, the two paths differ by {gap:.2g}")
assert gap > 1e-2
