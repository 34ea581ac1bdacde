"""Wrong norms."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ... import reference
from ...primitives.formula import holds

Statistic = Callable[[Tensor, float], Tensor]  # of the input and eps


def centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def _square(x: Tensor) -> Tensor:
    return x.square().mean(-1, keepdim=True)


def _variance(x: Tensor) -> Tensor:
    return _square(centred(x))


def _unbiased(x: Tensor) -> Tensor:
    return x.var(-1, keepdim=True)


MISTAKES: dict[Statistic, str] = {
    lambda x, e: centred(x) / (_unbiased(x) + e).sqrt(): "The variance is divided by n - 1; it must be the biased one.",
    lambda x, e: centred(x) / (_unbiased(x).sqrt() + e): "It uses the unbiased std, and adds eps outside the root.",
    lambda x, e: centred(x) / (_variance(x).sqrt() + e): "eps is added outside the root.",
    lambda x, e: x / (_square(x).sqrt() + e): "eps is added outside the root.",
    reference.rms_norm: "The mean is not subtracted, as in RMSNorm.",
    reference.layer_norm: "The mean is subtracted, as in LayerNorm.",
    lambda x, e: x / (_variance(x) + e).sqrt(): "It divides by the std without subtracting the mean.",
    lambda x, e: centred(x) / (_square(x) + e).sqrt(): "It divides by the RMS of the uncentred input.",
    lambda x, e: x / (_square(x) * x.size(-1) + e).sqrt(): "The squares are summed, not averaged.",
    lambda x, e: centred(x) / (_variance(x) + e): "It divides by the variance, with no root.",
    lambda x, e: x / (_square(x) + e): "It divides by the mean square, with no root.",
    lambda x, e: x * (_square(x) + e).sqrt(): "It multiplies by the RMS, where it must divide.",
    lambda x, e: x / (x.abs().mean(-1, keepdim=True) + e): "It divides by the mean magnitude, not by the RMS.",
    lambda x, e: x / (x.mean(-1, keepdim=True).square() + e).sqrt(): "It squares the mean, not each feature.",
}


def evaluated(statistic: Statistic, x: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return statistic(x.cpu().to(dtype), eps)


def known_mistake(x: Tensor, out: Tensor, right: Statistic, stated_eps: float) -> str:
    for mistake, eps in itertools.product(MISTAKES, dict.fromkeys((stated_eps, 1e-5, 1e-6, 1e-8))):
        if mistake is not right and holds(out, partial(evaluated, mistake, x, eps), out.dtype):
            return MISTAKES[mistake]
    return ""
