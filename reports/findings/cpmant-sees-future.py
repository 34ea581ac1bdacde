"""CPM-Ant reads its whole input in both directions."""

import torch
from transformers import CpmAntConfig, CpmAntForCausalLM

torch.manual_seed(0)
model = CpmAntForCausalLM(
    CpmAntConfig(vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, dim_ff=32, init_std=0.1)
).eval()
ids = torch.randint(5, 50, (1, 8))
other = torch.cat([ids[:, :-1], torch.tensor([[4]])], dim=1)
gap = (model(ids).logits[:, 0] - model(other).logits[:, 0]).abs().max().item()
print(f"The last token moves position 0 by {gap:.2g}")
assert gap > 1e-3
