"""Recording the torch operations of a check, so that any value which it computed can be written out as code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from .listing import Code, Step, joined
from .values import MOST_NUMBERS, Values

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "matmul": "@", "pow": "**", "and": "&"}
COPIES = ("clone", "detach", "to", "contiguous", "float")
MOST_FLOATS = 12  # in a tensor that is written out in place of the operations that made it


class Tape(TorchFunctionMode):
    """While it is on, `values` learns the step behind the result of each operation."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self.values = values
        self._before_masking: dict[int, Tensor] = {}  # by the id of what `tensor.where(mask, constant)` gave

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the tape off altogether, since any mode turns torch's fast paths off."""
        self.__exit__(None, None, None)
        try:
            yield
        finally:
            self.__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        code = self._operation(func, name, args, kwargs)  # before it runs, since it may write to its operands
        result = func(*args, **kwargs)
        operands = [piece for piece in code if isinstance(piece, Step)]
        step = Step(code, live=any(each.live for each in operands), drawn=any(each.drawn for each in operands))
        if generator := self.values.step_of(kwargs.get("generator")):
            step.name = "noise"
            step.drawn = name == "randn"
            generator.effects.append(step)
        if name == "where" and len(args) == 3 and isinstance(args[2], float):
            self._before_masking[id(result)] = args[0]
        self._note_result(result, step, name, args[0] if args else None)
        return result

    def _note_result(self, result: Any, step: Step, name: str, first_operand: Any) -> None:
        if name in ("item", "__float__") and isinstance(result, float):
            if step.live or step.drawn:
                self.values.remember(result, step)
        elif name == "__setitem__" or (isinstance(result, Tensor) and result is first_operand and name.endswith("_")):
            self._note_write(first_operand, step)
        elif isinstance(result, Tensor) and result is not first_operand:
            if _is_copy(result, first_operand, name):
                step.same_as = self.values.step_of(first_operand)
            self._note_tensor(result, step)
        elif isinstance(result, tuple | list):
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    self._note_tensor(item, Step([step, f"[{index}]"], live=step.live, drawn=step.drawn))

    def _note_tensor(self, tensor: Tensor, step: Step) -> None:
        """A small constant reads better as its numbers than as the operations that made it."""
        constant = not (step.live or (step.drawn and tensor.is_floating_point()))
        if constant and not step.same_as and _is_small(tensor):
            self.values.remember_as_literal(tensor)
        else:
            self.values.remember(tensor, step)

    def _note_write(self, tensor: Tensor, write: Step) -> None:
        """A write changes the tensor, and the one that it is a view of."""
        write.void = True
        for changed in (tensor, tensor._base):
            if changed is None or not (step := self.values.step_of(changed)):
                continue
            constant = not (write.live or write.drawn or step.live or changed.requires_grad)
            if constant and _is_small(changed):
                self.values.remember_as_literal(changed)
            else:
                step.effects.append(write)

    def _operation(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Code:
        """The operation as a person would write it."""
        code = self.values.code
        if name == "__get__":
            return [*code(args[0]), f".{getattr(func.__self__, '__name__', '')}"]
        if name == "__getitem__":
            return [*code(self._unmasked(*args)), *self._subscript(args[1])]
        if name == "__setitem__":
            return [*code(args[0]), *self._subscript(args[1]), " = ", *code(args[2])]
        full_name = resolve_name(func) or f"torch.{name}"
        is_method = getattr(Tensor, name, None) is func or full_name.startswith("torch.Tensor.")
        if not (is_method and args):
            return [full_name, *self.values.arguments(args, kwargs)]
        operator = OPERATORS.get(name.removeprefix("__").removesuffix("__"))
        if operator and len(args) == 2 and not kwargs:
            return ["(", *code(args[0]), f" {operator} ", *code(args[1]), ")"]
        return [*code(args[0]), f".{name}", *self.values.arguments(args[1:], kwargs)]

    def _unmasked(self, tensor: Tensor, index: Any) -> Tensor:
        """Elements that a mask has let through can be read from the tensor before it, which spares the mask."""
        before = self._before_masking.get(id(tensor), tensor)
        same = before.shape == tensor.shape and torch.equal(before[index], tensor[index])
        return before if same else tensor

    def _subscript(self, index: Any) -> Code:
        indices = index if isinstance(index, tuple) and index else [index]
        return ["[", *joined(map(self._index, indices)), "]"]

    def _index(self, index: Any) -> Code:
        if isinstance(index, slice):
            bounds = ["" if bound is None else str(bound) for bound in (index.start, index.stop, index.step)]
            return [":".join(bounds).removesuffix(":")]
        return ["..."] if index is Ellipsis else self.values.code(index)


def _is_copy(result: Tensor, operand: Any, name: str) -> bool:
    """Whether the operation gave its operand's numbers again, laid out in the same way."""
    if not isinstance(operand, Tensor) or _form(operand) != _form(result):
        return False
    return name in COPIES or operand.data_ptr() == result.data_ptr()


def _form(tensor: Tensor) -> tuple[Any, ...]:
    strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.shape, strides, tensor.dtype, tensor.device


def _is_small(tensor: Tensor) -> bool:
    """Whether a literal can stand for it. A literal would lose the strides and the gradient of floats."""
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.numel() <= MOST_FLOATS and tensor.is_contiguous() and not tensor.requires_grad
    return tensor.numel() <= MOST_NUMBERS
