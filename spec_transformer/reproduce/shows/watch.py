"""Looking inside one call."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .basics import Run, tensors_in

Changes = dict[str, Callable[[Tensor], Tensor]]
FUSED: dict[Any, Callable[..., Any]] = {}  # plain code to run in place of fused kernels
OUTPUT = "output"  # the step that holds what `run` returns
RESULT = -1  # a step's result comes after its operands


def watch(model: Any, run: Run, changes: Changes | None = None) -> dict[str, list[Tensor]]:
    """Run once, and return the operands and the result of each step.

    A step is a submodule, such as "blocks.0.attn", or a numbered operation in one, such as "blocks.0.attn matmul 1".
    `changes` alters the result of a step, or under "into blocks.0.attn" the input of a submodule.
    """
    steps: dict[str, list[Tensor]] = {}
    counts: Counter[str] = Counter()
    open_modules = [""]

    def change(step: str, value: Any) -> Any:
        return changes[step](value) if changes and step in changes else value

    def note(step: str, operands: Any, result: Any) -> Any:
        result = change(step, result)
        steps.setdefault(step, [tensor.clone() for tensor in tensors_in(operands) + tensors_in(result)[:1]])
        return result

    class Operations(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func in FUSED:
                with self:
                    return FUSED[func](*args, **kwargs or {})
            result = func(*args, **kwargs or {})
            operation = f"{open_modules[-1]} {func.__name__.strip('_')}".lstrip()
            step = f"{operation} {counts[operation]}"
            counts[operation] += 1
            return note(step, args, result)

    def enter(path: str, module: nn.Module, args: Any) -> Any:
        open_modules.append(path)
        return (change(f"into {path}", args[0]), *args[1:]) if args else None

    def leave(path: str, module: nn.Module, args: Any, kwargs: Any, result: Any) -> Any:
        open_modules.pop()
        return note(path, [args, *kwargs.values()], result)

    modules = model.named_modules() if isinstance(model, nn.Module) else []
    with ExitStack() as hooks, Operations():
        for path, module in modules:
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            hooks.enter_context(module.register_forward_hook(partial(leave, path), with_kwargs=True))
        steps[OUTPUT] = [run()]
    return steps
