"""NLLB-MoE runs its first two experts, whichever its router chooses."""

import torch
from transformers import NllbMoeConfig
from transformers.models.nllb_moe.modeling_nllb_moe import NllbMoeSparseMLP

torch.manual_seed(0)
layer = NllbMoeSparseMLP(NllbMoeConfig(d_model=32, num_experts=8), ffn_dim=32).eval()
x = torch.randn(1, 512, 32)
first_choices = layer.router(x[0])[0].sum(0).tolist()
layer(x).sum().backward()
trained = [n for n in range(8) if layer.experts[f"expert_{n}"].fc1.weight.grad is not None]
print(f"Tokens that choose each expert first: {first_choices}. Experts that get a gradient: {trained}")
assert all(first_choices) and trained == [0, 1]
