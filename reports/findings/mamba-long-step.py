"""Mamba forgets its state in a cached step of several tokens."""

import torch
from transformers import MambaConfig, MambaForCausalLM

torch.manual_seed(0)
model = MambaForCausalLM(MambaConfig(vocab_size=50, hidden_size=32, num_hidden_layers=2, initializer_range=0.5)).eval()
ids = torch.randint(5, 50, (1, 8))
full = model(ids).logits
gaps = []
for start in (7, 5):
    cache = model(ids[:, :start], use_cache=True).cache
    step = model(ids[:, start:], cache=cache, use_cache=True).logits
    gaps.append((step - full[:, start:]).abs().max().item())
print(f"A step of 1 token differs from the full pass by {gaps[0]:.2g}, and a step of 3 by {gaps[1]:.2g}")
assert gaps[1] > 100 * gaps[0]
