"""Looking inside one call."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Run = Callable[..., Tensor]
Changes = dict[str, Callable[[Tensor], Tensor]]
FUSED: dict[Any, Callable[..., Any]] = {}  # plain code to run in place of fused kernels


def tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def watch(model: Any, run: Run, changes: Changes | None = None) -> dict[str, list[Tensor]]:
    """Run once. Returns the operands and the result of each submodule and of each operation, as in "PATH matmul 0".

    `changes` alters the result of a step, or with "into PATH" the input of a submodule.
    """
    steps: dict[str, list[Tensor]] = {}
    counts: Counter[str] = Counter()
    within = [""]

    def change(step: str, value: Any) -> Any:
        return changes[step](value) if changes and step in changes else value

    def note(step: str, operands: Any, result: Any) -> Any:
        result = change(step, result)
        steps.setdefault(step, [tensor.clone() for tensor in tensors(operands) + tensors(result)[:1]])
        return result

    class Operations(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in FUSED:
                with self:
                    return FUSED[func](*args, **kwargs or {})
            name, result = f"{within[-1]} {func.__name__.strip('_')}".lstrip(), func(*args, **kwargs or {})
            counts[name] += 1
            return note(f"{name} {counts[name] - 1}", args, result)

    def enter(path: str, module: nn.Module, args: Any) -> Any:
        within.append(path)
        return (change(f"into {path}", args[0]), *args[1:]) if args else None

    def leave(path: str, module: nn.Module, args: Any, kwargs: Any, result: Any) -> Any:
        within.pop()
        return note(path, [args, *kwargs.values()], result)

    with ExitStack() as stack, Operations():
        for path, module in model.named_modules() if isinstance(model, nn.Module) else ():
            stack.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            stack.enter_context(module.register_forward_hook(partial(leave, path), with_kwargs=True))
        steps["output"] = [run()]
    return steps


def differ(a: Tensor, b: Tensor) -> bool:
    """By more than half of the digits that the dtype has."""
    return not (a - b).abs().max() <= torch.finfo(b.dtype).eps ** 0.5 * b.abs().max()
