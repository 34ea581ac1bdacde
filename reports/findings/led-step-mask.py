"""LED drops the decoder's padding mask in a one-token step."""

import torch
from transformers import LEDConfig, LEDForConditionalGeneration

torch.manual_seed(0)
model = LEDForConditionalGeneration(
    LEDConfig(vocab_size=50, d_model=32, encoder_layers=1, decoder_layers=1, attention_window=4, init_std=0.3)
).eval()
ids = torch.randint(5, 50, (1, 8))
mask = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 1]])


def last_step(x):
    cache = model(ids, decoder_input_ids=x[:, :7], decoder_attention_mask=mask[:, :7], use_cache=True).cache
    return model(ids, decoder_input_ids=x[:, 7:], decoder_attention_mask=mask, cache=cache, use_cache=True).logits


gap = (last_step(ids) - last_step(ids.masked_fill(mask == 0, 4))).abs().max().item()
print(f"Other tokens under the mask move a cached step by {gap:.2g}")
assert gap > 1e-3
