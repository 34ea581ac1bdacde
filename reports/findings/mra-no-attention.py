"""MRA has no attention without its CUDA kernel."""

import torch
from transformers import MraConfig, MraForMaskedLM

torch.manual_seed(0)
model = MraForMaskedLM(
    MraConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
    )
).eval()
ids = torch.randint(5, 50, (1, 8))
other = torch.cat([ids[:, :-1], torch.tensor([[4]])], dim=1)
same = torch.equal(model(ids).logits[:, :-1], model(other).logits[:, :-1])
print(f"Changing one token leaves every other position the same, bit for bit: {same}")
assert same
