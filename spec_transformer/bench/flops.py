"""FLOPs of matrix products, convolutions and fused attention, from the profiler's record of operators.

torch's own FlopCounterMode counts nothing for fused CPU attention or for `nn.MultiheadAttention` in eval.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any

import torch

Arguments = dict[str, Any]  # by name: a tensor's shape, or any other argument's value
FUSED = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")


def _product(left: str, right: str) -> Callable[[Arguments], int]:
    return lambda given: 2 * prod(given[left]) * (given[right][-1] if len(given[right]) > 1 else 1)


def _attention(given: Arguments, key_products: int = 1, value_products: int = 1) -> int:
    *heads, queries, d_k = given["query"]
    keys, d_v = given["value"][-2:]
    pairs = queries * keys
    if given["is_causal"]:  # a fused kernel skips what the mask hides
        side = min(queries, keys)
        pairs -= side * keys - side * (side + 1) // 2
    return 2 * prod(heads) * pairs * (key_products * d_k + value_products * d_v)


def _attention_backward(given: Arguments) -> int:
    """The scores again and the gradients of Q and K; the gradients of the weights and of V."""
    return _attention(given, key_products=3, value_products=2)


def _convolution(given: Arguments) -> int:
    batch, _, *sizes = given["input"]
    if not given["transposed"]:
        axes = zip(sizes, given["weight"][2:], *(given[name] * len(sizes) for name in _GEOMETRY), strict=False)
        sizes = [(size + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for size, kernel, stride, pad, gap in axes]
    return 2 * batch * prod(sizes) * prod(given["weight"])


_GEOMETRY = ("stride", "padding", "dilation")
FORMULAS: dict[str, Callable[[Arguments], int]] = {
    "mm": _product("self", "mat2"),
    "bmm": _product("self", "mat2"),
    "mv": _product("self", "vec"),
    "addmv": _product("mat", "vec"),
    "addmm": _product("mat1", "mat2"),
    "_addmm_activation": _product("mat1", "mat2"),
    "baddbmm": _product("batch1", "batch2"),
    "convolution": _convolution,
    "convolution_backward": lambda given: _convolution(given) * sum(given["output_mask"][:2]),
    **{f"_scaled_dot_product_{kernel}": _attention for kernel in FUSED},
    **{f"_scaled_dot_product_{kernel}_backward": _attention_backward for kernel in FUSED},
}


def count_flops(events: Iterable[Any]) -> int:
    """The sum over the profiler's events. Operators inside a counted one are not counted again."""
    total = counted_until = 0
    for event in sorted(events, key=lambda event: (event.start_ns(), -event.duration_ns())):
        operator = event.name().removeprefix("aten::")
        if operator in FORMULAS and event.start_ns() >= counted_until:
            names = [argument.name for argument in getattr(torch.ops.aten, operator).default._schema.arguments]
            recorded = zip(names, event.shapes(), event.concrete_inputs(), strict=False)
            given = {name: shape or value for name, shape, value in recorded}
            try:
                total += FORMULAS[operator](given)
            except (KeyError, TypeError):  # nested tensors have no shape on record
                continue
            counted_until = event.start_ns() + event.duration_ns()
    return total
