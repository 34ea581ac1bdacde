"""Plain attention as a stand-in for a kernel outside torch, such as FlashAttention or one written in Triton.

A trace cannot see into such a kernel. It does see the activations that nothing in torch has read, which are the
kernel's queries, keys and values, and it sees the result. The layout, the causal mask and the scale are those under
which plain attention gives that result. So a scale that the caller passes is measured, and never taken on trust.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..subject import Subject
from .graph import Node, Trace
from .oracle import expected_scale
from .tolerance import MULTIPLE, widened

MOST_CANDIDATES = 4  # the latest unread activations, among which the three operands are looked for
SCALES = [2.0**power for power in range(-9, 5)]  # from which the fit starts
FITTING_STEPS = 6


@dataclass(frozen=True)
class Attention:
    operands: tuple[Node, ...]  # queries, keys and values
    heads_first: bool  # (batch, heads, length, width), and not (batch, length, heads, width)
    causal: bool
    scale: float = 1.0

    def compute(self, call: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """The result in float32, cast back at the end. Each operation is made through `call(function, *arguments)`."""
        q, k, v = (call(Tensor.float, operand) for operand in operands)
        if not self.heads_first:
            q, k, v = (call(torch.transpose, t, 1, 2) for t in (q, k, v))
        if k.size(1) < q.size(1):
            k, v = (call(torch.repeat_interleave, t, q.size(1) // t.size(1), 1) for t in (k, v))
        scores = call(torch.mul, call(torch.matmul, q, call(torch.transpose, k, 2, 3)), self.scale)
        if self.causal:
            queries, keys = scores.shape[2:]
            future = torch.ones(queries, keys, dtype=torch.bool, device=q.device).triu(1 + keys - queries)
            scores = call(torch.masked_fill, scores, future, -torch.inf)
        out = call(torch.matmul, call(torch.softmax, scores, -1), v)
        if not self.heads_first:
            out = call(torch.transpose, out, 1, 2)
        return call(Tensor.to, out, operands[0].dtype)

    def at(self, scale: float) -> Tensor:
        """The result for the recorded operands, with this scale and without the last rounding."""
        operands = (node.value.cpu().float() for node in self.operands)
        return widened(replace(self, scale=scale).compute(lambda function, *given: function(*given), *operands))


def fit_attention(result: Tensor, trace: Trace, subject: Subject) -> Attention | None:
    """The attention over the trace's unread activations that gives `result`, if there is one.

    A bare attention function needs none, since the reference is compared with it from outside.
    """
    if result.ndim != 4 or not result.is_floating_point() or subject.kind == "attention-function":
        return None
    read = {parent for node in trace.nodes for parent in node.parents}
    unread = [node for node in trace.nodes if node.sources and node not in read and node.value.ndim == 4]
    candidates = [node for node in unread if node.value.dtype == result.dtype][-MOST_CANDIDATES:]
    ways = itertools.product(itertools.permutations(candidates, 3), (False, True), (False, True))
    for attention in itertools.starmap(Attention, ways):
        if _has_shapes(attention, result.shape):
            usual = expected_scale(subject, attention.operands[0].shape[-1])
            if (scale := _fitted_scale(attention, result, usual)) is not None:
                return replace(attention, scale=scale)
    return None


def _has_shapes(attention: Attention, result: torch.Size) -> bool:
    q, k, v = (node.shape for node in attention.operands)
    heads = 1 if attention.heads_first else 2
    matching = q[0] == k[0] and q[3] == k[3] and k[:3] == v[:3] and result == (*q[:3], v[3])
    return matching and k[heads] > 0 and q[heads] % k[heads] == 0


def _fitted_scale(attention: Attention, result: Tensor, usual: float) -> float | None:
    """The scale that explains the result up to rounding, by least squares. It is `usual` if that does as well."""
    eps = max(torch.finfo(result.dtype).eps, torch.finfo(torch.float16).eps)  # a float32 kernel may use TF32
    result = widened(result)

    def misfit(scale: float) -> float:
        return float((attention.at(scale) - result).norm())

    scale = min([usual, *SCALES], key=misfit)
    for _ in range(FITTING_STEPS):
        out = attention.at(scale)
        slope = (attention.at(1.01 * scale) - out) / (0.01 * scale)
        scale += float(((result - out) * slope).sum() / slope.square().sum())
    rounding = eps * float(result.norm())
    if not misfit(scale) <= MULTIPLE / 4 * rounding:  # NaN too
        return None
    return usual if misfit(usual) <= misfit(scale) + rounding else scale
