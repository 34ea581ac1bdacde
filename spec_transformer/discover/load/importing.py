"""Importing files as their authors run them."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import machinery
from pathlib import Path
from types import ModuleType

from ...data.errors import NoVerdict
from .advice import GUARD, advising, place
from .finder import NOTES, ROOTS, STOPPED, UsersLoader, search_first
from .guard import Stopped, guarding
from .names import existing_file, is_file


def import_source(source: str) -> ModuleType:
    """Import a file or a dotted module."""
    if not is_file(source):
        search_first([Path.cwd(), Path.cwd() / "src"])
        return _imported(source, partial(importlib.import_module, source))
    path = existing_file(source)
    root = _import_root(path)
    search_first([root, Path.cwd(), Path.cwd() / "src"])
    if path.parent != root and str(path.parent) not in sys.path:
        ROOTS.add(path.parent)
        sys.path.append(str(path.parent))  # last, since a package's `types.py` must not hide the standard one
    return _imported(source, partial(_import_file, path, root), path)


def _imported(source: str, load: Callable[[], ModuleType], file: Path | None = None) -> ModuleType:
    """A script that is stopped gives its module as it then stands."""
    STOPPED.clear()
    with advising(source), guarding(ROOTS):
        try:
            return load()
        except Stopped as stop:
            module = STOPPED[-1] if STOPPED else None
            if module is None or (module.__name__ != source and module.__file__ != str(file)):
                raise NoVerdict(f"Importing {source} would {stop}{place(stop)}. {GUARD}") from None
            sys.modules[module.__name__] = module
            NOTES[module.__file__ or ""] = (
                f"Its import was stopped where it would {stop}{place(stop)}. What follows there was not run. {GUARD}"
            )
            return module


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
    if rest and "." in rest[-1]:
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
