"""GIT assumes an image even when it is given text alone."""

import torch
from transformers import GitConfig, GitForCausalLM

torch.manual_seed(0)
model = GitForCausalLM(
    GitConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        bos_token_id=1,
        eos_token_id=2,
        vision_config={"num_hidden_layers": 1},
        initializer_range=0.3,
    )
).eval()
ids = torch.randint(5, 50, (1, 8))
mask = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 1]])


def last_step(x):
    cache = model(x[:, :7], attention_mask=mask[:, :7], use_cache=True).cache
    return model(x[:, 7:], attention_mask=mask, cache=cache, use_cache=True).logits


gap = (last_step(ids) - last_step(ids.masked_fill(mask == 0, 4))).abs().max().item()
print(f"Other tokens under the mask move a cached step by {gap:.2g}")
assert gap > 1e-3
try:
    model(ids, labels=ids)
except ValueError as error:
    print(f"The loss raises: {error}")
else:
    raise AssertionError("the loss was computed")
