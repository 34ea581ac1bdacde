"""Writing Python values as code."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .listing import LINE_WIDTH, Code, Reference, Step, joined

MOST_NUMBERS = 600  # in a tensor that is written out
LONGEST_ROW = 90  # characters; a longer list of numbers starts on a line of its own
INFERRED_DTYPES = (torch.float32, torch.int64, torch.bool)  # what torch.tensor makes of Python's numbers


class Values:
    """Knows which step gave which object. Any other object is spelt out."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Step]] = {}  # holds each object, so that no id is used again

    def remember(self, value: Any, step: Step) -> Step:
        if isinstance(value, Tensor) and not value.is_inference():
            version = value._version
            step.was_written_to = lambda: value._version != version
        self._known[id(value)] = value, step
        return step

    def remember_as_literal(self, tensor: Tensor) -> Step:
        return self.remember(tensor, Step([partial(literal, tensor.detach().clone())]))

    def step_of(self, value: Any) -> Step | None:
        known = self._known.get(id(value))
        return known[1] if known else None

    def code(self, value: Any) -> Code:
        """An expression for the value as it is now."""
        if step := self.step_of(value):
            return [step]
        match value:
            case Tensor():
                return [self.remember_as_literal(value)]
            case torch.Generator():
                seeded = Step([f"torch.Generator().manual_seed({value.initial_seed()})"], "random")
                return [self.remember(value, seeded)]
            case torch.device():
                return [repr(str(value))]
            case float():
                return [_numbers(value)]
            case tuple():
                return ["(", *joined(map(self.code, value)), ",)" if len(value) == 1 else ")"]
            case list():
                return ["[", *joined(map(self.code, value)), "]"]
            case dict():
                return ["{", *joined([*self.code(key), ": ", *self.code(item)] for key, item in value.items()), "}"]
        if hasattr(value, "__qualname__"):
            return [Reference(value)]
        if hasattr(value, "__dict__"):
            return [Reference(restored), *self.arguments([type(value)], vars(value))]
        return [repr(value)]

    def arguments(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Code:
        """The brackets of a call, with these values in them."""
        return call_brackets(map(self.code, args), {name: self.code(value) for name, value in kwargs.items()})


def call_brackets(args: Iterable[Code], kwargs: Mapping[str, Code]) -> Code:
    named: list[Code] = [[f"{name}=", *code] for name, code in kwargs.items()]
    return ["(", *joined([*args, *named]), ")"]


def restored(cls: type, **attributes: Any) -> Any:
    """An object in a known state."""
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made


def literal(tensor: Tensor) -> str:
    """An expression that is exact in the tensor's own dtype."""
    options = ""
    if tensor.dtype not in INFERRED_DTYPES:
        options += f", dtype={tensor.dtype}"
    if tensor.device.type != "cpu":
        options += f", device={str(tensor.device)!r}"
    flat = tensor.flatten()
    if len(flat) > 1 and flat.is_floating_point() and (flat == flat[0]).all():
        return f"torch.full({tuple(tensor.shape)}, {_numbers(flat[0].item())}{options})"
    numbers = _numbers(tensor.tolist())
    if len(numbers) > LONGEST_ROW:
        numbers = "\n" + textwrap.fill(numbers, LINE_WIDTH, initial_indent="    ", subsequent_indent="    ")
    return f"torch.tensor({numbers}{options})"


def _numbers(value: float | list) -> str:
    return repr(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
