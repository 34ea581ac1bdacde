"""Recording the torch operations of a check, so that any value which it computed can be written out as code."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from .listing import Code, Step, joined, literal, number
from .source import Preamble

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@", "pow": "**", "and": "&"}
_COPIES = ("clone", "detach", "to", "contiguous", "float")
MOST_FLOATS, MOST_NUMBERS = 12, 600  # in a tensor that is written out in place of the operations that made it


def restored(cls: type, **attributes: Any) -> Any:
    """An object in a known state."""
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made


class Tape(TorchFunctionMode):
    def __init__(self, preamble: Preamble) -> None:
        super().__init__()
        self.preamble = preamble
        self._known: dict[int, tuple[Any, Step]] = {}  # holds each object, so that no id is used again
        self._masked: dict[int, Tensor] = {}

    def know(self, value: Any, step: Step) -> Step:
        if isinstance(value, Tensor) and not value.is_inference():
            version = value._version
            step.changed = lambda: value._version != version
        self._known[id(value)] = value, step
        return step

    def step_of(self, value: Any) -> Step | None:
        return self._known.get(id(value), (None, None))[1]

    def code(self, value: Any) -> Code:
        """An expression for the value as it is now."""
        if step := self.step_of(value):
            return [step]
        match value:
            case Tensor():
                return [self.know(value, Step([partial(literal, value.detach().clone())]))]
            case torch.Generator():
                return [self.know(value, Step([f"torch.Generator().manual_seed({value.initial_seed()})"], "random"))]
            case torch.device():
                return [repr(str(value))]
            case float():
                return [number(value)]
            case tuple():
                return ["(", *joined(map(self.code, value)), ",)" if len(value) == 1 else ")"]
            case list():
                return ["[", *joined(map(self.code, value)), "]"]
            case dict():
                return ["{", *joined([*self.code(key), ": ", *self.code(item)] for key, item in value.items()), "}"]
        if hasattr(value, "__qualname__"):
            return [partial(self.preamble.refer, value)]
        if hasattr(value, "__dict__"):
            return [*self.code(restored), *self.arguments([type(value)], vars(value))]
        return [repr(value)]

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> Code:
        named = ([f"{name}=", *self.code(value)] for name, value in kwargs.items())
        return ["(", *joined([*map(self.code, args), *named]), ")"]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        code = self._operation(func, name, self._unmasked(*args) if name == "__getitem__" else args, kwargs)
        result = func(*args, **kwargs)
        operands = [part for part in code if isinstance(part, Step)]
        step = Step(code, live=any(o.live for o in operands), drawn=any(o.drawn for o in operands))
        if generator := self.step_of(kwargs.get("generator")):
            step.name, step.drawn = "noise", name == "randn"
            generator.effects.append(step)
        if name == "where" and args[2:] and isinstance(args[2], float):
            self._masked[id(result)] = args[0]
        if name in ("item", "__float__") and isinstance(result, float):
            if step.live or step.drawn:
                self.know(result, step)
        elif name == "__setitem__" or (args and result is args[0] and name.endswith("_")):
            self._written(args[0], step)
        elif isinstance(result, Tensor) and not (args and result is args[0]):
            self._made(result, step, name, args)
        elif isinstance(result, tuple | list):
            for i, item in enumerate(result):
                if isinstance(item, Tensor):
                    self._made(item, Step([step, f"[{i}]"], live=step.live, drawn=step.drawn), "", ())
        return result

    def _unmasked(self, tensor: Tensor, index: Any) -> tuple[Tensor, Any]:
        """Elements that a mask has let through are read from the tensor before it."""
        before = self._masked.get(id(tensor), tensor)
        return before if before.shape == tensor.shape and torch.equal(before[index], tensor[index]) else tensor, index

    def _made(self, result: Tensor, step: Step, name: str, args: Any) -> None:
        first = args[0] if args and isinstance(args[0], Tensor) else None
        if first is not None and _form(first) == _form(result):
            step.same_as = self.step_of(first) if name in _COPIES or first.data_ptr() == result.data_ptr() else None
        if not (step.same_as or step.live or (step.drawn and result.is_floating_point())) and _is_small(result):
            step = Step([partial(literal, result.detach().clone())])
        self.know(result, step)

    def _written(self, tensor: Tensor, step: Step) -> None:
        step.void = True
        for whole in (tensor, tensor._base):
            if whole is not None and (known := self.step_of(whole)):
                if not (step.live or step.drawn or known.live or whole.requires_grad) and _is_small(whole):
                    self.know(whole, Step([partial(literal, whole.detach().clone())]))
                else:
                    known.effects.append(step)

    def _operation(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Code:
        method = getattr(Tensor, name, None) is func or (resolve_name(func) or "").startswith("torch.Tensor.")
        if name == "__get__":
            return [*self.code(args[0]), f".{getattr(func.__self__, '__name__', '')}"]
        if name in ("__getitem__", "__setitem__"):
            indices = joined(map(self._index, args[1] if isinstance(args[1], tuple) and args[1] else [args[1]]))
            return [*self.code(args[0]), "[", *indices, "]", *([" = ", *self.code(args[2])] if args[2:] else [])]
        if method and name.removeprefix("__").removesuffix("__") in _SYMBOLS and len(args) == 2 and not kwargs:
            return ["(", *self.code(args[0]), f" {_SYMBOLS[name.strip('_')]} ", *self.code(args[1]), ")"]
        if method and args:
            return [*self.code(args[0]), f".{name}", *self.arguments(args[1:], kwargs)]
        return [resolve_name(func) or f"torch.{name}", *self.arguments(args, kwargs)]

    def _index(self, index: Any) -> Code:
        if isinstance(index, slice):
            bounds = ["" if bound is None else str(bound) for bound in (index.start, index.stop, index.step)]
            return [":".join(bounds).removesuffix(":")]
        return ["..."] if index is Ellipsis else self.code(index)


def _form(tensor: Tensor) -> tuple[Any, ...]:
    strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.shape, strides, tensor.dtype, tensor.device


def _is_small(tensor: Tensor) -> bool:
    """Floats keep their strides, which a literal would lose."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor.numel() <= MOST_NUMBERS
    return tensor.numel() <= MOST_FLOATS and tensor.is_contiguous() and not tensor.requires_grad
