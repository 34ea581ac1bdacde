"""Zamba2 puts a floor under its time step in the full pass alone."""

import torch
from transformers import Zamba2Config, Zamba2ForCausalLM


def build(**fields):
    torch.manual_seed(0)
    config = Zamba2Config(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        layers_block_type=["linear_attention", "hybrid"],
        n_mamba_heads=2,
        chunk_size=8,
        **fields,
    )
    return Zamba2ForCausalLM(config).eval(), torch.randint(5, 50, (1, 8))


def gap(model, ids):
    cache = model(ids[:, :1], use_cache=True).cache
    steps = [model(ids[:, [i]], cache=cache, use_cache=True).logits for i in range(1, 8)]
    return (torch.cat(steps, 1) - model(ids).logits[:, 1:]).abs().max().item()


usual = gap(*build())
model, ids = build(initializer_range=0.5)
floored = gap(model, ids)
for module in model.modules():
    if hasattr(module, "time_step_limit"):
        module.time_step_limit = (0.0, float("inf"))
unfloored = gap(model, ids)
print(f"At the default initialisation, decoding differs from the full pass by {usual:.2g}")
print(f"With larger weights it differs by {floored:.2g}, and without the floor by {unfloored:.2g}")
assert usual < 1e-5 and floored > 20 * unfloored
