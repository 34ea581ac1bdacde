"""YOSO ignores its attention mask."""

import torch
from transformers import YosoConfig, YosoForMaskedLM

torch.manual_seed(0)
model = YosoForMaskedLM(
    YosoConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
    )
).eval()
ids = torch.randint(5, 50, (1, 8))
same = torch.equal(model(ids).logits, model(ids, attention_mask=torch.tensor([[1, 1, 0, 0, 0, 0, 0, 0]])).logits)
print(f"Masking six of eight tokens leaves the logits the same, bit for bit: {same}")
assert same
