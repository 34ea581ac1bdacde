"""Reformer's cache takes one token at a time."""

import torch
from transformers import ReformerConfig, ReformerModelWithLMHead

torch.manual_seed(0)
config = ReformerConfig(is_decoder=True, attn_layers=["local"], axial_pos_embds=False)
model = ReformerModelWithLMHead(config).eval()
ids = torch.randint(5, 50, (1, 8))
past = model(ids[:, :5], use_cache=True).past_buckets_states
try:
    model(ids[:, 5:], past_buckets_states=past, use_cache=True)
except RuntimeError as error:
    print(f"A step of 3 tokens raises: {error}")
else:
    raise AssertionError("the step ran")
