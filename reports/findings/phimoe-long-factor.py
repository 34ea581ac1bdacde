"""PhiMoE ignores LongRoPE's long_factor."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
ids = torch.arange(5, 21)[None]  # twice the original length, so long_factor applies


def logits(model_type, long_factor):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "factor": 4.0,
        "original_max_position_embeddings": 8,
        "short_factor": [1.0] * 8,
        "long_factor": [long_factor] * 8,
        "short_mscale": 1.0,
        "long_mscale": 1.0,
    }
    config = AutoConfig.for_model(
        model_type,
        intermediate_size=32,
        max_position_embeddings=32,
        original_max_position_embeddings=8,
        rope_parameters=rope,
        initializer_range=0.3,
        **SIZES,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()(ids).logits


phimoe, phi3 = ((logits(name, 1.0) - logits(name, 4.0)).abs().max().item() for name in ("phimoe", "phi3"))
print(f"A long_factor of 4 in place of 1 moves PhiMoE's logits by {phimoe:.2g}, and Phi-3's by {phi3:.2g}")
assert phimoe == 0 and phi3 > 1e-2
