"""The standard comparison: the layer types of the paper's Table 1, all of one width."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend

from ..data.bench import Mode
from . import kernels
from .device import Setting
from .kernels import Kernel
from .workload import Step, Workload, inference, training

HEAD_WIDTH = 64
KERNEL_SIZE = 3
BACKENDS = {
    "sdpa-math": SDPBackend.MATH,
    "sdpa-flash": SDPBackend.FLASH_ATTENTION,
    "sdpa-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "sdpa-cudnn": SDPBackend.CUDNN_ATTENTION,
}
CUDA_ONLY = ("sdpa-efficient", "sdpa-cudnn", "flex")
STEPS: dict[Mode, Callable[..., Step]] = {"forward": inference, "backward": training}


def head_count(setting: Setting) -> int:
    """Enough heads to keep the device busy."""
    return 16 if setting.cuda else 4


def attention_workload(
    kernel: Kernel, setting: Setting, definition: Kernel = kernels.plain, heads: int | None = None
) -> Workload:
    """A kernel on random inputs, after a test that it computes its definition."""
    heads = heads or head_count(setting)

    def step(mode: Mode, length: int) -> Step:
        inputs = [setting.randn(1, heads, length, HEAD_WIDTH) for _ in "qkv"]
        return STEPS[mode](lambda: kernel(*inputs), inputs)

    findings = list(_disagreement(kernel, definition, setting))
    built = f"q, k, v of shape (1, {heads}, n, {HEAD_WIDTH})"
    return Workload(built, _each_mode(step), conformance="fail" if findings else "pass", findings=findings)


def _disagreement(kernel: Kernel, definition: Kernel, setting: Setting) -> Iterator[str]:
    inputs = [setting.randn(1, 2, 3 * kernels.WINDOW, HEAD_WIDTH) for _ in "qkv"]
    exact = definition(*(x.double() for x in inputs))
    rounding = max((definition(*inputs) - exact).abs().max(), torch.finfo(setting.dtype).eps * exact.abs().max())
    error = (kernel(*inputs) - exact).abs().max()
    if not error <= 8 * rounding:
        yield f"differs from its definition by {error:.2g}; rounding explains {rounding:.2g}"


def _flex(setting: Setting) -> Workload:
    """A compiled kernel hides its products from the profiler. They are those of any fused attention."""
    workload = attention_workload(kernels.flex(), setting)

    def step(mode: Mode, length: int) -> Step:
        products = 2 if mode == "forward" else 7
        return replace(workload.steps[mode](length), flops=2 * products * head_count(setting) * length**2 * HEAD_WIDTH)

    return replace(workload, steps=_each_mode(step))


def _recurrent(setting: Setting) -> Workload:
    """The LSTM is one fused operator: four gates, each with two products of width by width, at each position."""
    width = head_count(setting) * HEAD_WIDTH
    layer = nn.LSTM(width, width, batch_first=True).to(setting.device, setting.dtype)

    def step(mode: Mode, length: int) -> Step:
        x = setting.randn(1, length, width)
        flops = 16 * length * width**2 * (1 if mode == "forward" else 3)
        return STEPS[mode](lambda: layer(x)[0], [x, *layer.parameters()], flops)

    return Workload(f"LSTM({width}, {width}) on (1, n, {width})", _each_mode(step))


def _convolutional(setting: Setting) -> Workload:
    width = head_count(setting) * HEAD_WIDTH
    layer = nn.Conv1d(width, width, KERNEL_SIZE, padding="same").to(setting.device, setting.dtype)

    def step(mode: Mode, length: int) -> Step:
        x = setting.randn(1, width, length)
        return STEPS[mode](lambda: layer(x), [x, *layer.parameters()])

    return Workload(f"Conv1d({width}, {width}, {KERNEL_SIZE}) on (1, {width}, n)", _each_mode(step))


def _each_mode(step: Callable[[Mode, int], Step]) -> dict[Mode, Callable[[int], Step]]:
    return {mode: partial(step, mode) for mode in STEPS}


STANDARD: dict[str, Callable[..., Workload]] = {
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


def usable(name: str, setting: Setting) -> bool:
    """Whether this device and dtype have the named entry."""
    if name in CUDA_ONLY and (not setting.cuda or setting.dtype == torch.float64):
        return False
    if name not in BACKENDS:
        return True
    x: Tensor = setting.randn(1, 2, kernels.WINDOW, HEAD_WIDTH)
    with warnings.catch_warnings(action="ignore"):  # torch explains each backend that it passes over
        try:
            kernels.sdpa(BACKENDS[name])(x, x, x)
        except RuntimeError:
            return False
    return True


def standard_workload(setting: Setting, name: str, **options: int) -> Workload:
    return STANDARD[name](setting, **options)
