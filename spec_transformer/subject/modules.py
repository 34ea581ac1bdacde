"""Walking, copying and locating torch modules."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_BOOKKEEPING = frozenset(vars(nn.Module()))


def attributes(obj: object) -> dict[str, Any]:
    """An object's plain attributes."""
    return {name: value for name, value in getattr(obj, "__dict__", {}).items() if name not in _BOOKKEEPING}


def children(module: object) -> Iterator[tuple[str, nn.Module]]:
    """Submodules, with those that sit in a plain list or dict, where torch does not see them."""
    if isinstance(module, nn.Module):
        yield from ((name, child) for name, child in module._modules.items() if child is not None)
    for name, value in attributes(module).items():
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", item) for key, item in items if isinstance(item, nn.Module))


def walk(root: object) -> dict[str, nn.Module]:
    """Every module once, by path, parents first."""
    found: dict[int, tuple[str, nn.Module]] = {}

    def visit(path: str, module: object) -> None:
        if isinstance(module, nn.Module):
            found[id(module)] = path, module
        for name, child in children(module):
            if id(child) not in found:
                visit(join(path, name), child)

    if not inspect.isroutine(root):
        visit("", root)
    return dict(found.values())


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def inside(path: str, parent: str) -> bool:
    return not parent or path == parent or path.startswith(parent + ".")


def weights(root: object) -> dict[str, nn.Parameter]:
    """Every parameter once, registered with the root or not."""
    found: dict[int, tuple[str, nn.Parameter]] = {}
    for path, module in walk(root).items():
        for name, parameter in module.named_parameters(recurse=False):
            found.setdefault(id(parameter), (join(path, name), parameter))
    return dict(found.values())


def held(module: nn.Module) -> dict[str, Tensor]:
    """A module's own parameters, buffers and plain tensors."""
    everything = {**module._parameters, **module._buffers, **attributes(module)}
    return {name: value for name, value in everything.items() if isinstance(value, Tensor)}


def duplicate(obj: Any, share_weights: bool = True) -> Any:
    """A copy with its own state. Tensors that carry a graph are cut from it, since those cannot be copied."""
    if inspect.isroutine(obj):
        return obj
    memo: dict[int, Any] = {}
    for module in walk(obj).values():
        for tensor in held(module).values():
            if isinstance(tensor, nn.Parameter):
                memo |= {id(tensor): tensor} if share_weights else {}
            else:
                memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.is_leaf and tensor.requires_grad)
    return copy.deepcopy(obj, memo)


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


def is_plumbing(module: object) -> bool:
    """One of torch's containers or single operations: a fault seen there belongs to the code that uses it."""
    simple = isinstance(module, nn.Module) and (
        not module._modules or isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    )
    return simple and type(module).__module__.startswith("torch.nn.")


def owner(modules: dict[str, nn.Module], path: str) -> str:
    """The nearest module at or above `path` that is more than plumbing."""
    while path and (path not in modules or is_plumbing(modules[path])):
        path = path.rpartition(".")[0]
    return path


def type_name(obj: object) -> str:
    """A compiled module goes by the name of the one that it wraps."""
    obj = obj._modules.get("_orig_mod", obj) if isinstance(obj, nn.Module) else obj
    return getattr(obj, "__name__", type(obj).__name__)


def source(obj: Any) -> tuple[str, int]:
    """The file and line of the code that runs when `obj` is called."""
    function: Any = obj if inspect.isroutine(obj) else getattr(obj, "forward", type(obj).__call__)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("", 0)
