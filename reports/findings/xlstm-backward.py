"""xLSTM cannot be differentiated with its default cache."""

import torch
from transformers import xLSTMConfig, xLSTMForCausalLM

torch.manual_seed(0)
model = xLSTMForCausalLM(
    xLSTMConfig(vocab_size=50, hidden_size=128, num_hidden_layers=1, num_heads=4, chunk_size=4)
).eval()
ids = torch.randint(5, 50, (1, 8))
model(ids, use_cache=False).logits.sum().backward()
try:
    model(ids).logits.sum().backward()
except RuntimeError as error:
    print(f"The backward pass runs without the cache, and with it raises: {str(error)[:100]}")
else:
    raise AssertionError("the backward pass ran")
