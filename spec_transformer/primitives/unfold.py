"""Stand-ins for torch's fused attention, made of operations that a trace can see."""

from collections.abc import Callable
from string import ascii_lowercase
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (t.repeat_interleave(query.size(-3) // t.size(-3), dim=-3) for t in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.masked_fill(~attn_mask, -torch.inf)
    weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0.0)
    return functional.dropout(weights, dropout_p) @ value


def _baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    scores = torch.bmm(batch1, batch2) * alpha
    return scores + input * beta if beta else scores


def summed_product(left: Tensor, right: Tensor, dim: Any = None, *others: Any, **options: Any) -> Tensor | None:
    """`(left * right).sum(dim)` as an einsum, if each factor is broadcast over an axis of the other, as q and k are."""
    dim = options.pop("axis", dim)
    if type(dim) is not int or any(others) or any(options.values()) or left.dtype != right.dtype:
        return None
    shape = torch.broadcast_tensors(left, right)[0].shape
    labels = ascii_lowercase[: len(shape)]
    factors = [factor[(None,) * (len(shape) - factor.ndim)] for factor in (left, right)]
    spread = [[axis for axis, size in enumerate(shape) if factor.size(axis) != size] for factor in factors]
    if not all(spread) or dim % len(shape) in spread[0] + spread[1]:
        return None
    terms = ["".join(label for axis, label in enumerate(labels) if axis not in axes) for axes in spread]
    equation = f"{terms[0]},{terms[1]}->{labels.replace(labels[dim], '')}"
    return torch.einsum(equation, *map(torch.squeeze, factors, spread))


def pairwise_einsum(equation: str, *operands: Tensor) -> Tensor:
    """An einsum of three operands or more, as one product after another from the left."""
    given, _, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    result, labels = operands[0], terms[0]
    for index in range(1, len(terms)):
        needed = "".join(terms[index + 1 :]) + wanted
        kept = "".join(label for label in dict.fromkeys(wanted + labels + terms[index]) if label in needed)
        kept = "".join(label for label in kept if label in labels + terms[index])
        result, labels = torch.einsum(f"{labels},{terms[index]}->{kept}", result, operands[index]), kept
    return result


def _without_dispatch(function: Any) -> Callable[..., Any]:
    """torch's own function, except that it runs its body and does not hand itself to the mode again."""
    scope = {**function.__globals__, "has_torch_function": lambda tensors: False}
    twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


UNFOLDED: dict[Any, Callable[..., Any]] = {
    torch.baddbmm: _baddbmm,
    Tensor.baddbmm: _baddbmm,
    functional.scaled_dot_product_attention: _scaled_dot_product,
    functional.multi_head_attention_forward: _without_dispatch(functional.multi_head_attention_forward),
}
