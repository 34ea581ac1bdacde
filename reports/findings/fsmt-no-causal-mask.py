"""FSMT's decoder sees the future when its cache is on."""

import torch
from transformers import FSMTConfig, FSMTForConditionalGeneration

torch.manual_seed(0)
model = FSMTForConditionalGeneration(
    FSMTConfig(src_vocab_size=50, tgt_vocab_size=50, d_model=32, encoder_layers=1, decoder_layers=1, init_std=0.3)
).eval()
ids = torch.randint(5, 50, (1, 8))
other = torch.cat([ids[:, :-1], torch.tensor([[4]])], dim=1)
gaps = {}
for use_cache in (False, None):
    first, second = (model(ids, decoder_input_ids=x, use_cache=use_cache).logits[:, 0] for x in (ids, other))
    gaps[use_cache] = (first - second).abs().max().item()
print(f"The last token moves position 0 by {gaps[None]:.2g} by default, and by {gaps[False]:.2g} without the cache")
assert gaps[None] > 1e-3 > gaps[False]
