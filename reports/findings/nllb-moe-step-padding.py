"""In a cached step, NLLB-MoE's router drops real tokens because another sample is padded."""

import torch
from transformers import NllbMoeConfig, NllbMoeModel

torch.manual_seed(0)
sizes = {
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "decoder_sparse_step": 1,
}
config = NllbMoeConfig(vocab_size=50, d_model=32, num_experts=2, init_std=0.3, attn_implementation="eager", **sizes)
model = NllbMoeModel(config).eval()
source, target = torch.randint(4, 50, (2, 4, 4))


def first_sample_off_by(mask):
    full = model(source, decoder_input_ids=target, decoder_attention_mask=mask).last_hidden_state
    cache = model(source, decoder_input_ids=target[:, :3], decoder_attention_mask=mask[:, :3]).past_key_values
    step = model(source, decoder_input_ids=target[:, 3:], decoder_attention_mask=mask, past_key_values=cache)
    return (step.last_hidden_state[0, 0] - full[0, 3]).abs().max().item()


unpadded = torch.ones(4, 4, dtype=torch.long)
last_padded = unpadded.clone()
last_padded[3, :2] = 0
plain, padded = first_sample_off_by(unpadded), first_sample_off_by(last_padded)
print(f"Sample 0's step differs from its full pass by {plain:.1g}, and by {padded:.2g} when sample 3 is padded.")
assert plain < 1e-4 < 0.01 < padded
