"""Copying our own torch-only definitions into a script, with whatever they refer to."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name
from typing import Any


@dataclass
class Preamble:
    """The imports and definitions of one script."""

    imports: set[str] = field(default_factory=lambda: {"import sys", "import torch"})
    foreign: set[str] = field(default_factory=set)  # imports that may need the target's folder on the path
    definitions: dict[str, str] = field(default_factory=dict)

    def refer(self, thing: Any) -> str:
        """The name under which the script knows a class or a function."""
        if not thing.__module__.startswith(__name__.partition(".")[0] + "."):
            self.foreign.add(f"from {thing.__module__} import {thing.__qualname__.partition('.')[0]}")
            return thing.__qualname__
        if "<locals>" in thing.__qualname__:
            return self._copy_closure(thing)
        return self.copy(thing.__module__, thing.__name__)

    def copy(self, module: str, name: str) -> str:
        """Take over whatever binds `name` at the top level of `module`, if anything does."""
        statement = _top_level(module).get(name)
        if statement is None or name in self.definitions:
            return name
        if isinstance(statement, ast.Import):
            self.imports.add(ast.unparse(statement))
        elif isinstance(statement, ast.ImportFrom) and statement.level:
            self.copy(_home(statement, module), name)
        elif isinstance(statement, ast.ImportFrom):
            self.imports.add(f"from {statement.module} import {name}")
        else:
            start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
            lines = inspect.getsource(sys.modules[module]).splitlines()[start - 1 : statement.end_lineno]
            self._define(name, "\n".join(lines), module)
        return name

    def _copy_closure(self, function: Callable[..., Any]) -> str:
        for name, value in inspect.getclosurevars(function).nonlocals.items():
            self.definitions[name] = f"{name} = {value!r}"
        self._define(function.__name__, textwrap.dedent(inspect.getsource(function)).rstrip(), function.__module__)
        return function.__name__

    def _define(self, name: str, text: str, module: str) -> None:
        self.definitions[name] = ""
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Name):
                self.copy(module, node.id)
            elif isinstance(node, ast.ImportFrom) and node.level:
                for alias in node.names:
                    self.copy(_home(node, module), alias.name)
                text = re.sub(rf" *{re.escape(ast.unparse(node))}\n+", "", text)
        del self.definitions[name]  # it goes after what it refers to
        self.definitions[name] = text

    def import_lines(self) -> str:
        """With one line for each module that names are taken from."""
        names: dict[str, list[str]] = {}
        for line in sorted(self.imports, key=lambda line: (line.startswith("from"), line)):
            start, _, name = line.rpartition(" ") if line.startswith("from") else (line, "", "")
            names.setdefault(start, []).append(name)
        return "\n".join(f"{start} {', '.join(taken)}".rstrip() for start, taken in names.items())


def _home(statement: ast.ImportFrom, module: str) -> str:
    return resolve_name("." * statement.level + (statement.module or ""), sys.modules[module].__package__)


@cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    bound: dict[str, ast.stmt] = {}
    for statement in ast.parse(inspect.getsource(sys.modules[module])).body:
        match statement:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                bound |= {alias.asname or alias.name: statement for alias in names}
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound[name] = statement
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                bound[name] = statement
    return bound
