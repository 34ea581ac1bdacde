"""Kolibri 1.1 sees the future under right padding."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

torch.manual_seed(0)
config = AutoConfig.for_model(
    "kolibri1_1",
    vocab_size=50,
    hidden_size=32,
    num_hidden_layers=5,
    num_experts=8,
    bos_token_id=1,
    eos_token_id=2,
    pad_token_id=0,
    initializer_range=0.3,
)
model = AutoModelForCausalLM.from_config(config).eval()
ids = torch.randint(5, 50, (1, 8))
padded = model(ids, attention_mask=torch.tensor([[1, 1, 1, 1, 1, 0, 0, 0]])).logits[:, :5]
gap = (padded - model(ids[:, :5]).logits).abs().max().item()
print(f"Right padding moves real positions by {gap:.2g}")
assert gap > 1e-2
