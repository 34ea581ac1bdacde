"""The checks, one file per area. Importing an area registers its checks."""

from . import attention, batch, cache, causal, ffn, grad, loss, mask, mode, norm, numerics, position, residual, softmax
from .registry import REGISTRY, Check

__all__ = [
    "REGISTRY",
    "Check",
    "attention",
    "batch",
    "cache",
    "causal",
    "ffn",
    "grad",
    "loss",
    "mask",
    "mode",
    "norm",
    "numerics",
    "position",
    "residual",
    "softmax",
]
