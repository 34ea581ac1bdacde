"""Where a target's code lies, and what can be read off it without running it."""

import ast
import contextlib
import inspect
import linecache
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import torch

NOT_THE_TARGETS = (
    f"{Path(torch.__file__).parent}{os.sep}",
    f"{Path(__file__).parents[1]}{os.sep}",
    contextlib.__file__,
)


def source(obj: Any) -> tuple[str, int]:
    """The file and line of the code that runs when `obj` is called."""
    function = obj if inspect.isroutine(obj) else getattr(obj, "forward", type(obj).__call__)
    code = next(code_objects(function), None)
    return (code.co_filename, code.co_firstlineno) if code else ("", 0)


def syntax_of(file: str) -> ast.Module:
    """The file's syntax tree. It is empty if there is no source, or the source holds a notebook's commands."""
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))


@lru_cache(maxsize=8)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(("<", *NOT_THE_TARGETS))]


def raising_line(error: BaseException) -> tuple[str, int] | None:
    """The innermost file and line of the traceback outside torch and this package."""
    own = _own_frames(error)
    return (own[-1].filename, own[-1].lineno or 0) if own else None


def raised_at(error: BaseException) -> str:
    """Such as ` (model.py:12: assert width % 64 == 0)`: the innermost line outside torch and this package."""
    own = _own_frames(error)
    if not own:
        return ""
    file = re.split(r"(?:site|dist)-packages.", own[-1].filename)[-1].removeprefix(f"{Path.cwd()}{os.sep}")
    return f" ({file}:{own[-1].lineno}: {own[-1].line})" if own[-1].line else f" ({file}:{own[-1].lineno})"


def code_objects(function: Any) -> Iterator[CodeType]:
    """The code under a function's decorators, then that of its lambdas, comprehensions and inner functions."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code:
        yield from with_inner_code(code)


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """The code, then that of the lambdas, comprehensions and functions in it."""
    found = [code]
    for code in found:
        found += filter(inspect.iscode, code.co_consts)
        yield code


def own_classes(objects: Iterable[Any]) -> list[type]:
    """The objects' classes and their bases, each once and subclasses first, without nn.Module and its own bases."""
    classes = dict.fromkeys(cls for obj in objects for cls in type(obj).__mro__)
    return [cls for cls in classes if cls not in torch.nn.Module.__mro__]


def methods_of(cls: type) -> dict[str, Any]:
    """The functions and properties that the class itself defines."""
    members = {name: getattr(member, "fget", member) for name, member in vars(cls).items()}
    return {name: member for name, member in members.items() if inspect.isfunction(member)}


def names_used(functions: Iterable[Any]) -> set[str]:
    """The globals and attributes that they mention."""
    return {name for function in functions for code in code_objects(function) for name in code.co_names}


def strings_used(functions: Iterable[Any]) -> list[str]:
    """Their string literals and the keywords of their calls, in order."""
    constants = (value for function in functions for code in code_objects(function) for value in code.co_consts)
    flat = (item for value in constants for item in (value if isinstance(value, tuple) else [value]))
    return [item for item in flat if isinstance(item, str)]
