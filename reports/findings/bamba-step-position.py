"""Bamba puts every cached step at position 0."""

import torch
from transformers import BambaConfig, BambaForCausalLM

torch.manual_seed(0)
model = BambaForCausalLM(
    BambaConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        num_key_value_heads=2,
        attn_layer_indices=[1],
        mamba_n_heads=2,
        mamba_d_state=8,
        mamba_chunk_size=8,
        initializer_range=0.3,
    )
).eval()
ids = torch.randint(5, 50, (1, 8))
full = model(ids).logits
cache = model(ids[:, :7], use_cache=True).cache
step = model(ids[:, 7:], cache=cache, use_cache=True).logits
gap = (step - full[:, 7:]).abs().max().item()
print(f"A step without position_ids differs from the full pass by {gap:.2g}")
assert gap > 1e-3
