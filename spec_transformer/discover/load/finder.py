"""Making the user's folders importable, with a loader that leaves nothing in them."""

import importlib
import importlib.util
import sys
import traceback
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .guard import Stopped
from .notebooks import without_commands

_STDLIB = Path(traceback.__file__).parent
ROOTS: set[Path] = set()  # the user's folders that were put on sys.path
STOPPED: list[ModuleType] = []  # the modules that a stop has ended, innermost first
NOTES: dict[str, str] = {}  # by file


def notes(module: ModuleType) -> tuple[str, ...]:
    """How its import differed from a plain one, if it did."""
    note = NOTES.get(getattr(module, "__file__", None) or "")
    return (note,) if note else ()


class UsersLoader(machinery.SourceFileLoader):
    """For the user's own files. It leaves __pycache__ alone: nothing is left behind, and no quick edit is missed."""

    def path_stats(self, path: str) -> dict:
        raise OSError

    def source_to_code(self, data: Any, path: Any, *rest: Any, **options: Any) -> CodeType:  # type: ignore[override]
        source = importlib.util.decode_source(data)
        plain = without_commands(source, path)
        NOTES[path] = "" if plain == source else "Its notebook commands were passed over."
        return compile(plain, path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Stopped:
            STOPPED.append(module)
            raise


def _finder(entry: str) -> machinery.FileFinder:
    """A path hook for the user's folders. Installed packages keep their bytecode."""
    folder = Path(entry)
    installed = {"site-packages", "dist-packages"}.intersection(folder.parts) or folder.is_relative_to(_STDLIB)
    if installed or not folder.is_dir() or not any(map(folder.is_relative_to, ROOTS)):
        raise ImportError
    return machinery.FileFinder(
        entry, (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (UsersLoader, machinery.SOURCE_SUFFIXES)
    )


def search_first(folders: list[Path]) -> None:
    """Put folders first on sys.path, and forget an earlier target's modules whose names now mean other files."""
    entries = list(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    ROOTS.update(map(Path, entries))
    sys.path[:] = [*entries, *(entry for entry in sys.path if entry not in entries)]
    for entry in entries:
        sys.path_importer_cache.pop(entry, None)
    ours = {name for name, module in list(sys.modules.items()) if _loaded_by_us(module)}
    for top in {name.partition(".")[0] for name in ours} - {__name__.partition(".")[0]}:
        spec = machinery.PathFinder.find_spec(top, entries)
        if spec and spec.origin != getattr(sys.modules.get(top), "__file__", None):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def _loaded_by_us(module: object) -> bool:
    return type(module) is ModuleType and isinstance(vars(module).get("__loader__"), UsersLoader)
