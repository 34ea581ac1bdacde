"""Copying our own torch-only definitions into a script, with whatever they refer to."""

import ast
import inspect
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from typing import Any

PACKAGE = __name__.partition(".")[0]


class Preamble:
    """The imports and definitions of one script."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}  # name -> source, each after those that it refers to
        self.foreign: dict[str, str] = {}  # name -> module, for what may need the target's folder on the path
        self._modules = {"sys", "torch"}
        self._names_from: dict[str, set[str]] = defaultdict(set)

    def refer(self, thing: Any) -> str:
        """Make a class or a function known to the script, and return its name there."""
        if not thing.__module__.startswith(f"{PACKAGE}."):
            outermost = thing.__qualname__.partition(".")[0]
            self.foreign[outermost] = thing.__module__
            return thing.__qualname__
        if "<locals>" in thing.__qualname__:
            return self._copy_closure(thing)
        return self.copy(thing.__module__, thing.__name__)

    def copy(self, module: str, name: str) -> str:
        """Take over whatever binds `name` at the top level of one of our modules, if anything does."""
        statement = _top_level(module).get(name)
        if statement is None or name in self.definitions:
            return name
        if isinstance(statement, ast.Import):
            self._modules.update(map(ast.unparse, statement.names))
        elif isinstance(statement, ast.ImportFrom) and statement.level:
            self.copy(_imported_module(statement, module), name)
        elif isinstance(statement, ast.ImportFrom):
            self._names_from[str(statement.module)].add(name)
        else:
            self._define(name, _source(statement, module), module)
        return name

    def add_import(self, module: str) -> None:
        self._modules.add(module)

    def import_lines(self) -> str:
        """The standard library's imports, and then the others."""
        lines = [(module, f"import {module}") for module in sorted(self._modules)]
        for module, names in sorted(self._names_from.items()):
            lines.append((module, f"from {module} import {', '.join(sorted(names))}"))
        standard = [line for module, line in lines if module.partition(".")[0] in sys.stdlib_module_names]
        others = [line for _, line in lines if line not in standard]
        return "\n".join([*standard, "", *others])

    def _copy_closure(self, function: Callable[..., Any]) -> str:
        """An inner function becomes a top-level one, and the variables that it closes over become constants."""
        for name, value in inspect.getclosurevars(function).nonlocals.items():
            self.definitions[name] = f"{name} = {value!r}"
        self._define(function.__name__, textwrap.dedent(inspect.getsource(function)).rstrip(), function.__module__)
        return function.__name__

    def _define(self, name: str, source: str, module: str) -> None:
        self.definitions[name] = ""  # so that a recursive function is copied once
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Name):
                self.copy(module, node.id)
            elif isinstance(node, ast.ImportFrom) and node.level:  # inside a function; the copies replace it
                for alias in node.names:
                    self.copy(_imported_module(node, module), alias.name)
                source = re.sub(rf" *{re.escape(ast.unparse(node))}\n+", "", source)
        del self.definitions[name]  # it goes after what it refers to
        self.definitions[name] = source


def _imported_module(statement: ast.ImportFrom, module: str) -> str:
    """The full name of the module that a relative import in `module` reads."""
    return resolve_name("." * statement.level + (statement.module or ""), sys.modules[module].__package__)


def _source(statement: ast.stmt, module: str) -> str:
    """The statement's lines, with its decorators and comments."""
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
    return "\n".join(inspect.getsource(sys.modules[module]).splitlines()[first - 1 : statement.end_lineno])


@cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    """The statement that binds each of the module's names."""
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
