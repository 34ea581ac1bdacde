"""ProphetNet's decoder depends on how many tokens follow."""

import torch
from transformers import ProphetNetConfig, ProphetNetForCausalLM

torch.manual_seed(0)
config = ProphetNetConfig(
    vocab_size=50, hidden_size=32, num_decoder_layers=2, num_decoder_attention_heads=2, init_std=0.3
)
model = ProphetNetForCausalLM(config).eval()
ids = torch.randint(5, 50, (1, 8))


def gap():
    return (model(ids[:, :4]).logits - model(ids).logits[:, :4]).abs().max().item()


usual = gap()
for name, weight in model.named_parameters():
    if "relative_pos_embeddings" in name:
        weight.detach().zero_()
print(f"A prefix alone differs by {usual:.2g}, and without relative positions by {gap():.2g}")
assert usual > 100 * gap()
