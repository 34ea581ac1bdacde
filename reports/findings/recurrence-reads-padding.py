"""RWKV and RecurrentGemma read left padding."""

import torch
from transformers import AutoModelForCausalLM, RecurrentGemmaConfig, RwkvConfig

torch.manual_seed(0)
configs = [
    RwkvConfig(vocab_size=50, hidden_size=32, num_hidden_layers=2),
    RecurrentGemmaConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        block_types=["recurrent", "attention"],
        w_init_variance_scale=1.0,
    ),
]
mask = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 1]])
ids = torch.randint(5, 50, (1, 8))
for config in configs:
    model = AutoModelForCausalLM.from_config(config).eval()
    first, second = (model(x, attention_mask=mask).logits[mask == 1] for x in (ids, ids.masked_fill(mask == 0, 4)))
    gap = (first - second).abs().max().item()
    print(f"{config.model_type}: other tokens under the mask move real positions by {gap:.2g}")
    assert gap > 1e-4
