"""The standard comparison: the layer types of the paper's Table 1, all of one width."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend

from ..data.bench import Mode
from ..primitives.tolerance import MULTIPLE, floor, gap
from . import kernels
from .device import Setting
from .flops import attention_flops
from .kernels import Kernel
from .workload import Step, Workload, inference, training

HEAD_WIDTH = 64
KERNEL_SIZE = 3
LSTM_PRODUCTS = 8  # at each position four gates, each with a product for the input and one for the state
LONGEST_PIECE = 32768  # cuDNN refuses an LSTM over 65,536 steps
BACKENDS = {
    "sdpa-math": SDPBackend.MATH,
    "sdpa-flash": SDPBackend.FLASH_ATTENTION,
    "sdpa-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "sdpa-cudnn": SDPBackend.CUDNN_ATTENTION,
}
CUDA_ONLY = ("sdpa-efficient", "sdpa-cudnn", "flex")

Forward = tuple[Callable[[], Tensor], list[Tensor]]  # a call, and the tensors that it reads


def head_count(setting: Setting) -> int:
    """Enough heads to keep the device busy."""
    return 16 if setting.cuda else 4


def standard_workload(setting: Setting, name: str, heads: int | None = None) -> Workload:
    return STANDARD[name](setting, heads or head_count(setting))


def usable(name: str, setting: Setting) -> bool:
    """Whether this device and dtype have the named entry."""
    if name in CUDA_ONLY and (not setting.cuda or setting.dtype == torch.float64):
        return False
    if name not in BACKENDS:
        return True
    x = setting.randn(1, 2, kernels.WINDOW, HEAD_WIDTH)
    with warnings.catch_warnings(action="ignore"):  # torch explains each backend that it passes over
        try:
            kernels.sdpa(BACKENDS[name])(x, x, x)
        except RuntimeError:
            return False
    return True


def attention_workload(
    kernel: Kernel,
    setting: Setting,
    heads: int,
    definition: Kernel = kernels.plain,
    flops: Callable[[Mode, int], int] | None = None,
) -> Workload:
    """A kernel on random inputs, after a test that it computes its definition."""

    def forward(length: int) -> Forward:
        q, k, v = (setting.randn(1, heads, length, HEAD_WIDTH) for _ in range(3))
        return lambda: kernel(q, k, v), [q, k, v]

    findings = _disagreements(kernel, definition, setting)
    built = f"q, k, v of shape (1, {heads}, n, {HEAD_WIDTH})"
    return Workload(built, _steps(forward, flops), conformance="fail" if findings else "pass", findings=findings)


def _disagreements(kernel: Kernel, definition: Kernel, setting: Setting) -> list[str]:
    """The kernel may be as far from the definition in float64 as a check would allow."""
    inputs = [setting.randn(1, 2, 3 * kernels.WINDOW, HEAD_WIDTH) for _ in range(3)]
    exact = definition(*(x.double() for x in inputs))
    rounding = max(gap(definition(*inputs), exact).max().item(), floor(exact, setting.dtype))
    error = gap(kernel(*inputs), exact).max().item()
    if error <= MULTIPLE * rounding:
        return []
    return [f"differs from its definition by {error:.2g}; rounding explains {MULTIPLE * rounding:.2g}"]


def _flex(setting: Setting, heads: int) -> Workload:
    def flops(mode: Mode, length: int) -> int:
        """A compiled kernel hides its products from the profiler. They are those of any fused attention."""
        one_pass = partial(attention_flops, heads * length**2, HEAD_WIDTH, HEAD_WIDTH)
        return one_pass(backward=False) + (one_pass(backward=True) if mode == "backward" else 0)

    return attention_workload(kernels.flex(), setting, heads, flops=flops)


def _recurrent(setting: Setting, heads: int) -> Workload:
    width = heads * HEAD_WIDTH
    layer = nn.LSTM(width, width, batch_first=True).to(setting.device, setting.dtype)

    def forward(length: int) -> Forward:
        x = setting.randn(1, length, width)
        return lambda: _in_pieces(layer, x), [x, *layer.parameters()]

    def flops(mode: Mode, length: int) -> int:
        """The LSTM is one fused operator. The backward pass takes two more products for each."""
        return 2 * LSTM_PRODUCTS * length * width**2 * (3 if mode == "backward" else 1)

    return Workload(f"LSTM({width}, {width}) on (1, n, {width})", _steps(forward, flops))


def _in_pieces(layer: nn.LSTM, x: Tensor) -> Tensor:
    """The LSTM's output, with its state carried from one piece of the sequence to the next."""
    outputs, state = [], None
    for piece in x.split(LONGEST_PIECE, dim=1):
        output, state = layer(piece, state)
        outputs.append(output)
    return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]


def _convolutional(setting: Setting, heads: int) -> Workload:
    width = heads * HEAD_WIDTH
    layer = nn.Conv1d(width, width, KERNEL_SIZE, padding="same").to(setting.device, setting.dtype)

    def forward(length: int) -> Forward:
        x = setting.randn(1, width, length)
        return lambda: layer(x), [x, *layer.parameters()]

    return Workload(f"Conv1d({width}, {width}, {KERNEL_SIZE}) on (1, {width}, n)", _steps(forward))


def _steps(
    forward: Callable[[int], Forward], flops: Callable[[Mode, int], int] | None = None
) -> dict[Mode, Callable[[int], Step]]:
    """The two modes of a call. Without a formula for its FLOPs, they are counted."""

    def step(mode: Mode, length: int) -> Step:
        made = training(*forward(length)) if mode == "backward" else inference(*forward(length))
        return replace(made, flops=flops(mode, length)) if flops else made

    return {"forward": partial(step, "forward"), "backward": partial(step, "backward")}


STANDARD: dict[str, Callable[[Setting, int], Workload]] = {  # each takes the number of heads
    "plain": partial(attention_workload, kernels.plain),
    **{name: partial(attention_workload, kernels.sdpa(backend)) for name, backend in BACKENDS.items()},
    "flex": _flex,
    "sliding-window": partial(
        attention_workload, kernels.sliding_window, definition=kernels.sliding_window_by_definition
    ),
    "linear": partial(attention_workload, kernels.linear, definition=kernels.linear_by_definition),
    "recurrent": _recurrent,
    "convolutional": _convolutional,
}
