"""Copying a target, so that no call leaves a trace on it."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .modules import attributes, held, walk
from .nested import items

T = TypeVar("T")


def duplicate(obj: Any, share_weights: bool = True) -> Any:
    """A copy with its own state. Tensors that carry a graph are cut from it, since those cannot be copied."""
    if inspect.isroutine(obj):
        return obj
    copies: dict[int, Any] = {}
    functions: dict[int, FunctionType] = {}
    for module in walk(obj).values():
        for tensor in held(module).values():
            if not isinstance(tensor, nn.Parameter):
                copies[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.is_leaf and tensor.requires_grad)
            elif share_weights:
                copies[id(tensor)] = tensor
        # A module has a dozen empty tables of hooks. deepcopy would spend most of its time on those.
        copies |= {id(t): type(t)() for t in vars(module).values() if type(t) in (OrderedDict, set) and not t}
        functions |= {id(function): _twin(function) for function in _inner_functions(module)}
    copies |= functions
    duplicated = copy.deepcopy(obj, copies)
    for function in functions.values():
        _point_at_copies(function, copies)
    return duplicated


def _inner_functions(module: nn.Module) -> Iterator[FunctionType]:
    """deepcopy shares functions, so a `lambda x: self.mlp(x)` in the copy would call the original's parts."""
    for value in attributes(module).values():
        for item in items(value).values() if type(value) in (list, tuple, dict) else [value]:
            if isinstance(item, FunctionType) and "<locals>" in item.__qualname__:
                yield item


def _twin(function: FunctionType) -> FunctionType:
    """With cells of its own."""
    cells = tuple(CellType(*_contents(cell)) for cell in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _point_at_copies(function: FunctionType, copies: dict[int, Any]) -> None:
    for cell in function.__closure__ or ():
        for value in _contents(cell):
            cell.cell_contents = copies.get(id(value), value)
    function.__defaults__ = tuple(copies.get(id(value), value) for value in function.__defaults__ or ())


def _contents(cell: CellType) -> list[Any]:
    """A cell is empty if its variable was never assigned."""
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def convert(obj: T, dtype: torch.dtype, device: torch.device) -> T:
    """Move an object's modules in place. Complex tables keep their dtype, as they do under `Module.half`."""
    for module in walk(obj).values():
        module._apply(lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype), recurse=False)
    return obj


@contextmanager
def set_to(values: Mapping[nn.Parameter, Tensor | float]) -> Iterator[None]:
    """Give weights other values for a while."""
    saved = {weight: weight.data for weight in values}
    try:
        for weight, value in values.items():
            weight.data = torch.empty_like(weight.data).copy_(torch.as_tensor(value))
        yield
    finally:
        for weight, data in saved.items():
            weight.data = data
