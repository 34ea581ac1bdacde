"""local-attention rotates its cached keys again in every step."""

import torch
from local_attention import LocalMHA

torch.manual_seed(0)
attention = LocalMHA(dim=32, window_size=8, causal=True).eval()
x = 3 * torch.randn(1, 4, 32)
full, (_, cache) = attention(x), attention(x[:, :1], return_cache=True)
gaps = []
for i in (1, 2, 3):
    step, cache = attention(x[:, [i]], cache=cache, return_cache=True)
    gaps.append((step - full[:, [i]]).abs().max().item())
print("Three steps differ from the full pass by", ", ".join(f"{gap:.2g}" for gap in gaps))
assert gaps[1] > 1e-3 > gaps[0]
