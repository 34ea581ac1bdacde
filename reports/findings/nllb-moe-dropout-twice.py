"""NLLB-MoE compensates twice for the dropout on its experts' outputs."""

import torch
from transformers import NllbMoeConfig
from transformers.models.nllb_moe.modeling_nllb_moe import NllbMoeSparseMLP

torch.manual_seed(0)
config = NllbMoeConfig(d_model=32, num_experts=2, activation_dropout=0.0, expert_capacity=64)
layer, x = NllbMoeSparseMLP(config, ffn_dim=32), torch.randn(1, 16, 32)
with torch.no_grad():
    trained = torch.stack([layer.train()(x) for _ in range(1000)]).mean(0)
    ratio = (layer.eval()(x).norm() / trained.norm()).item()
print(f"With moe_token_dropout={config.moe_token_dropout}, eval mode gives {ratio:.3f} times the mean of train mode")
assert abs(ratio - (1 - config.moe_token_dropout)) < 0.01
