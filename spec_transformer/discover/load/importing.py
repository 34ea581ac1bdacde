"""Importing files as their authors run them."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from ...data.names import says
from . import landlock
from .advice import advising
from .attends import Definition, attending
from .finder import UsersLoader, search_first
from .modules import execution_of
from .names import existing_file, is_file, lookup
from .record import RECORD
from .variables import running
from .writes import diverting_writes, writable_folders

T = TypeVar("T")
SUBJECTS = ("attention", "transformer", "norm", "position")  # traits of names.toml


def import_target(source: str, attribute: str) -> tuple[ModuleType, object]:
    """A file or a dotted module, and the named object in it, with all that this object depends on."""
    return _imported(source, partial(_with_attribute, attribute))


def import_definitions(source: str) -> tuple[ModuleType, list[str]]:
    """A file or a dotted module with its classes and functions, and those that may be targets and could not be defined.

    What their code reads when it is called is left for `import_target`.
    """
    return _imported(source, _with_definitions)


def _with_attribute(attribute: str, module: ModuleType) -> tuple[ModuleType, object]:
    if execution := execution_of(module):
        execution.provide(attribute.partition(".")[0])
        execution.run_spare_statements()  # more of them cost nothing now
    return module, lookup(module, attribute)


def _with_definitions(module: ModuleType) -> tuple[ModuleType, list[str]]:
    execution = execution_of(module)
    if execution is None:
        return module, []
    undefined, attends = [], attending_names(module)
    for definition in _definitions(statement.node for statement in execution.program.statements):
        if definition.name in attends or _speaks_of_a_transformer(definition):
            try:
                execution.provide(definition.name, called=False)
            except (Exception, SystemExit):
                undefined.append(definition.name)
    return module, list(dict.fromkeys(undefined))


def attending_names(module: ModuleType) -> set[str]:
    """The module's classes and functions that compute an attention, by their source."""
    if execution := execution_of(module):
        return attending(_definitions(statement.node for statement in execution.program.statements))
    with suppress(OSError, TypeError):  # it has no source
        return attending(_definitions(ast.parse(inspect.getsource(module)).body))
    return set()


def _definitions(statements: Iterable[ast.stmt]) -> list[Definition]:
    return [node for node in running(list(statements), into_classes=False) if isinstance(node, Definition)]


def _speaks_of_a_transformer(definition: Definition) -> bool:
    words = {definition.name}
    for part in ast.walk(definition):
        words.add(getattr(part, "id", None) or getattr(part, "attr", ""))
    named = "softmax" in words or any(says(subject, *words) for subject in SUBJECTS)
    return named and not definition.name.startswith("_")


def _imported(source: str, finish: Callable[[ModuleType], T]) -> T:
    """Import the source and call `finish` with it, while neither can write to the user's files."""
    if is_file(source):
        path = existing_file(source)
        root = _import_root(path)
        search_first([root, Path.cwd(), Path.cwd() / "src"])
        if path.parent != root and str(path.parent) not in sys.path:
            RECORD.roots.add(path.parent)
            sys.path.append(str(path.parent))  # last, since a package's `types.py` must not hide the standard one
        load = partial(_import_file, path, root)
    else:
        search_first([Path.cwd(), Path.cwd() / "src"])
        load = partial(importlib.import_module, source)
    with suppress(OSError):
        Path("~/.cache").expanduser().mkdir(exist_ok=True)  # a library could not make it later
    with advising(source), diverting_writes():
        return landlock.run_confined(lambda: finish(load()), writable_folders())


def _import_root(path: Path) -> Path:
    """The folder above the file's outermost package, which is as far up as its relative imports climb, at least."""
    dots = re.findall(rb"^[ \t]*from[ \t]+(\.+)", path.read_bytes(), re.MULTILINE)
    root = path.parents[min(max(map(len, dots), default=0), len(path.parents) - 1)]
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _import_file(path: Path, root: Path) -> ModuleType:
    """Import by the file's natural name. If another module has that, or it holds a dot, use a private one."""
    top, *rest = (path.parent if path.stem == "__init__" else path.with_suffix("")).relative_to(root).parts
    location = path if path.parent == root else root / top
    if "." in top or not _resolves_to(top, location):
        top = _import_as("_target_" + re.sub(r"\W", "_", str(location)), location)
    if rest and ("." in rest[-1] or path.suffix != ".py"):
        package = importlib.import_module(".".join([top, *rest[:-1]]))
        return sys.modules[_import_as(f"{package.__name__}.{rest[-1].replace('.', '_')}", path)]
    return importlib.import_module(".".join([top, *rest]))


def _resolves_to(name: str, location: Path) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    return spec is not None and str(location) in [spec.origin, *(spec.submodule_search_locations or [])]


def _import_as(name: str, location: Path) -> str:
    if name in sys.modules:
        return name
    file = location / "__init__.py" if location.is_dir() else location
    loader = UsersLoader(name, str(file)) if file.is_file() else None
    spec = machinery.ModuleSpec(name, loader, origin=str(file))
    spec.has_location = loader is not None
    spec.submodule_search_locations = [str(location)] if location.is_dir() else None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if loader:
            loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return name
