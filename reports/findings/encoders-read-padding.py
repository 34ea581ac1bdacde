"""Four encoders mix padding into real positions outside attention."""

import torch
from transformers import AutoModelForMaskedLM, ConvBertConfig, FunnelConfig, MobileBertConfig, NystromformerConfig

torch.manual_seed(0)
configs = [
    ConvBertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        embedding_size=32,
        initializer_range=0.3,
    ),
    NystromformerConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
    ),
    MobileBertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        embedding_size=16,
        initializer_range=0.3,
    ),
    FunnelConfig(vocab_size=50, d_model=32, n_head=2, d_head=16, d_inner=32, block_sizes=[1, 1]),
]
mask = torch.tensor([[1, 1, 1, 1, 0, 0, 0, 0]])
ids = torch.randint(5, 50, (1, 8))
for config in configs:
    model = AutoModelForMaskedLM.from_config(config).eval()
    first, second = (model(x, attention_mask=mask).logits[mask == 1] for x in (ids, ids.masked_fill(mask == 0, 4)))
    gap = (first - second).abs().max().item()
    print(f"{config.model_type}: other tokens under the mask move real positions by {gap:.2g}")
    assert gap > 1e-4
