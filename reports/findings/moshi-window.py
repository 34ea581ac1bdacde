"""Moshi's window holds in cached decoding alone."""

import torch
from transformers import MoshiConfig, MoshiForCausalLM

torch.manual_seed(0)
model = MoshiForCausalLM(
    MoshiConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        ffn_dim=32,
        sliding_window=4,
        initializer_range=0.3,
    )
).eval()
ids = torch.randint(5, 50, (1, 8))
full = model(ids).logits
cache = model(ids[:, :7], use_cache=True).cache
step = model(ids[:, 7:], cache=cache, use_cache=True).logits
gap = (step - full[:, 7:]).abs().max().item()
print(f"With a window of 4, the step at position 7 differs from the full pass by {gap:.2g}")
assert gap > 1e-3
