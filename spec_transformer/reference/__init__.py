"""The encoder-decoder of Vaswani et al. (2017), "Attention Is All You Need", in plain torch.

Tensors are batch first, and a mask is True where a query may attend to a key.
"""

from .attention import KeyValues, MultiHeadAttention, attention, look_ahead_mask, padding_mask
from .layers import DecoderLayer, EncoderLayer, FeedForward, LayerNorm, PositionalEncoding, layer_norm, sinusoids
from .model import Transformer, shift_right
from .variants import rms_norm, rotate

__all__ = [
    "DecoderLayer",
    "EncoderLayer",
    "FeedForward",
    "KeyValues",
    "LayerNorm",
    "MultiHeadAttention",
    "PositionalEncoding",
    "Transformer",
    "attention",
    "layer_norm",
    "look_ahead_mask",
    "padding_mask",
    "rms_norm",
    "rotate",
    "shift_right",
    "sinusoids",
]
