"""Recovering the weights of any attention function, fused or not, by giving it one-hot values."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..subject import Inputs, Misshapen, Refused, Subject

MOST_BLOCKS = 8  # past this many calls, one call with values as wide as the keys are many is tried first


def recovered_weights(subject: Subject, inputs: Inputs) -> Tensor:
    """(B, H, queries, keys)."""
    values = inputs.values
    assert values is not None
    batch, keys, heads, width = values.shape

    def columns(size: int) -> Tensor:
        """With values of this width, each call gives the weights of that many keys."""
        identity = torch.eye(keys, math.ceil(keys / size) * size).to(values)
        blocks = [block[None, :, None].expand(batch, -1, heads, -1) for block in identity.split(size, dim=-1)]
        outs = [subject(replace(inputs, values=block)) for block in blocks]
        if any(out.size(-1) != size for out in outs):
            raise Misshapen(f"values of width {size} gave an output of width {outs[0].size(-1)}")
        return torch.cat(outs, dim=-1)[..., :keys].transpose(1, 2)

    if keys > MOST_BLOCKS * width and subject.memo.get("wide values", True):
        try:
            return columns(keys)
        except Refused:
            subject.memo["wide values"] = False
    return columns(width)
