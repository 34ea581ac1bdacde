"""ProphetNet's decoder raises an IndexError two positions short of its stated maximum length."""

import torch
from transformers import ProphetNetConfig, ProphetNetForCausalLM

config = ProphetNetConfig(
    vocab_size=50, hidden_size=32, num_decoder_layers=1, num_decoder_attention_heads=4, max_position_embeddings=40
)
model = ProphetNetForCausalLM(config).eval()


def runs(length):
    try:
        model(torch.full((1, length), 7))
    except IndexError:
        return False
    return True


longest = max(filter(runs, range(30, 41)))
print(f"With max_position_embeddings=40, the longest input that raises no IndexError has {longest} tokens")
assert longest == 38
