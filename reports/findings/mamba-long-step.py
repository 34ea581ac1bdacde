"""Mamba forgets its state in a cached step of several tokens."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 3, "initializer_range": 0.5}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
FIELDS = {
    "mamba": {},
    "falcon_mamba": {},
    "jamba": ATTENTION | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
    "zamba": ATTENTION | {"layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
}
ids = torch.arange(5, 13)[None]


@torch.no_grad()
def step(model, start, forget=False):
    cache = model(ids[:, :start], use_cache=True).cache
    if forget:
        for layer in cache.layers:
            if hasattr(layer, "recurrent_states") and layer.recurrent_states[0] is not None:
                layer.recurrent_states[0].zero_()
    return model(ids[:, start:], cache=cache, use_cache=True).logits


for model_type, fields in FIELDS.items():
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES, **fields)).eval()
    short, long = ((step(model, start) - model(ids).logits[:, start:]).abs().max().item() for start in (7, 5))
    reads_state = [not torch.equal(step(model, start), step(model, start, forget=True)) for start in (7, 5)]
    print(f"{model_type}: steps of 1 and 3 tokens differ from the full pass by {short:.2g} and {long:.2g}")
    print(f"  They read the cached recurrent state: {reads_state}")
    assert long > 100 * short and reads_state == [True, False]
