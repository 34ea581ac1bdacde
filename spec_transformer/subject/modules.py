"""Walking torch modules, and the paths and names by which they go."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..data.names import says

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


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def last_step(path: str) -> str:
    return path.rpartition(".")[2]


def paths_to(name: str) -> list[str]:
    """Outermost first: a, a.b, a.b.c."""
    return list(itertools.accumulate(name.split("."), join))


def named_steps(path: str) -> list[str]:
    """Without the indices into stacks."""
    return [step for step in path.split(".") if not step.isdigit()]


def inside(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(outer + ".")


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


def is_plumbing(module: nn.Module) -> bool:
    """One of torch's containers or single operations: a fault seen there belongs to the code that uses it."""
    container = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    return (container or not module._modules) and type(module).__module__.startswith("torch.nn.")


def owner(modules: dict[str, nn.Module], path: str) -> str:
    """The nearest module at or above `path` that is more than plumbing."""
    while path and (path not in modules or is_plumbing(modules[path])):
        path = parent_of(path)
    return path


def uncompiled(obj: Any) -> Any:
    """The module that `torch.compile` has wrapped, or else the object itself."""
    return getattr(obj, "_orig_mod", obj) if isinstance(obj, nn.Module) else obj


def type_name(obj: object) -> str:
    obj = uncompiled(obj)
    return getattr(obj, "__name__", type(obj).__name__)


def part_names(modules: dict[str, nn.Module]) -> list[str]:
    """The path and the class name of each."""
    return [name for path, module in modules.items() for name in (path, type_name(module))]


def attention_names(modules: dict[str, nn.Module]) -> list[str]:
    """The class names of those that are called an attention."""
    return [name for name in map(type_name, modules.values()) if says("attention", name)]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
