"""ProphetNet's decoder gives each query the relative position bias of another."""

import torch
from transformers import ProphetNetConfig, ProphetNetForCausalLM

torch.manual_seed(0)
config = ProphetNetConfig(
    vocab_size=50, hidden_size=32, num_decoder_layers=2, num_decoder_attention_heads=4, init_std=0.3
)
model = ProphetNetForCausalLM(config).eval()
ids = torch.randint(5, 50, (1, 32))
other_future = torch.cat([ids[:, :8], torch.full((1, 24), 4)], dim=1)


def gaps():
    """How far the first 8 positions move when the later tokens are dropped, and when they are changed."""
    full = model(ids).logits[:, :8]
    return [(model(x).logits[:, :8] - full).abs().max().item() for x in (ids[:, :8], other_future)]


def reorder(module, inputs, bias):
    """Move the rows so that the library's permute leaves them in the order in which it reads them."""
    if bias.ndim == 3:  # the main stream's are in order already
        return bias
    batch, streams, length, _ = bias.shape
    heads = config.num_decoder_attention_heads
    rows = bias.view(batch, streams, length, -1, heads).permute(0, 1, 4, 2, 3)  # batch, stream, head, time, bucket
    return rows.reshape(batch, length, streams, heads, -1).permute(0, 2, 1, 4, 3).flatten(3)


usual = gaps()
for layer in model.prophetnet.decoder.layers:
    layer.self_attn.relative_pos_embeddings.register_forward_hook(reorder)
mended = gaps()
print(f"Dropping later tokens moves earlier logits by {usual[0]:.2g}, and changing them by {usual[1]:.2g}")
print(f"With the rows of the bias in order: {mended[0]:.2g} and {mended[1]:.2g}")
assert min(usual) > 1e-2 and max(mended) < 1e-4
