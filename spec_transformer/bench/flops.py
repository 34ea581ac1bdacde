"""FLOPs of matrix products, convolutions and fused attention, from the profiler's record of operators.

torch's own FlopCounterMode counts nothing for fused CPU attention or for `nn.MultiheadAttention` in eval.
"""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import torch

Arguments = dict[str, Any]  # by their names in the operator's schema: a tensor's shape, or any other argument's value
FUSED = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")


def attention_flops(pairs: int, key_width: int, value_width: int, backward: bool) -> int:
    """One pass of a fused kernel over so many pairs of a query and a key."""
    if backward:  # the scores again, and the gradients of Q and of K; the gradients of the weights and of V
        return 2 * pairs * (3 * key_width + 2 * value_width)
    return 2 * pairs * (key_width + value_width)


def _attention(given: Arguments, backward: bool) -> int:
    *batch_and_heads, queries, key_width = given["query"]
    keys, value_width = given["value"][-2:]
    pairs = queries * keys
    if given["is_causal"]:  # a fused kernel skips what the mask hides
        triangle = min(queries, keys)
        pairs = triangle * (triangle + 1) // 2 + (queries - triangle) * keys
    return attention_flops(prod(batch_and_heads) * pairs, key_width, value_width, backward)


def _product(left: str, right: str, given: Arguments) -> int:
    columns = given[right][-1] if len(given[right]) > 1 else 1
    return 2 * prod(given[left]) * columns


def _convolution(given: Arguments) -> int:
    """Every weight is used once at each position of the output, or of the input if the convolution is transposed."""
    batch, _, *sizes = given["input"]
    if not given["transposed"]:
        sizes = [_output_size(given, axis) for axis in range(len(sizes))]
    return 2 * batch * prod(sizes) * prod(given["weight"])


def _output_size(given: Arguments, axis: int) -> int:
    def along_axis(name: str) -> int:
        values = given[name]
        return values[axis] if len(values) > 1 else values[0]

    padded = given["input"][2 + axis] + 2 * along_axis("padding")
    span = along_axis("dilation") * (given["weight"][2 + axis] - 1) + 1
    return (padded - span) // along_axis("stride") + 1


def _convolution_backward(given: Arguments) -> int:
    of_input, of_weight, _ = given["output_mask"]  # which gradients are wanted
    return _convolution(given) * (of_input + of_weight)


FORMULAS: dict[str, Callable[[Arguments], int]] = {
    "mm": partial(_product, "self", "mat2"),
    "bmm": partial(_product, "self", "mat2"),
    "mv": partial(_product, "self", "vec"),
    "addmv": partial(_product, "mat", "vec"),
    "addmm": partial(_product, "mat1", "mat2"),
    "_addmm_activation": partial(_product, "mat1", "mat2"),
    "baddbmm": partial(_product, "batch1", "batch2"),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    **{f"_scaled_dot_product_{kernel}": partial(_attention, backward=False) for kernel in FUSED},
    **{f"_scaled_dot_product_{kernel}_backward": partial(_attention, backward=True) for kernel in FUSED},
}


def count_flops(events: Iterable[Any]) -> int:
    """The sum over the profiler's events. Operators inside a counted one are not counted again."""
    total = 0
    counted_until = 0
    outermost_first = sorted(events, key=lambda event: (event.start_ns(), -event.duration_ns()))
    for event in outermost_first:
        operator = event.name().removeprefix("aten::")
        if operator not in FORMULAS or event.start_ns() < counted_until:
            continue
        try:
            total += FORMULAS[operator](_arguments(operator, event))
        except (KeyError, TypeError):  # nested tensors have no shape on record
            continue
        counted_until = event.start_ns() + event.duration_ns()
    return total


def _arguments(operator: str, event: Any) -> Arguments:
    schema = getattr(torch.ops.aten, operator).default._schema
    recorded = zip(schema.arguments, event.shapes(), event.concrete_inputs(), strict=False)
    return {argument.name: shape or value for argument, shape, value in recorded}
