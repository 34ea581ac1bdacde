"""Making the user's folders importable for one target, and leaving nothing behind for the next."""

import ast
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import lru_cache
from importlib import machinery
from pathlib import Path
from types import ModuleType

from ...data.errors import NoVerdict
from .advice import location
from .modules import Execution, ProjectModule, execution_of
from .notebooks import code_of_notebook, parse_without_commands
from .patches import undo_patches
from .record import LOADED_FILES, RECORD
from .slicing import Program
from .startup import start
from .statements import statements_of, top_level
from .writes import discard_writes

MOST_ANALYSED = 512  # modules


class UsersLoader(machinery.SourceFileLoader):
    """For the user's own files. It leaves __pycache__ alone: nothing is left behind, and no quick edit is missed."""

    runs_on_demand = True

    def path_stats(self, path: str) -> dict:
        raise OSError

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        return ProjectModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        LOADED_FILES.add(Path(self.path))
        program, module.__doc__, had_commands = _analysed(self._source(), self.path)
        RECORD.rewritten |= had_commands
        start(Execution(module, program, self.path))

    def _source(self) -> str:
        data, file = self.get_data(self.path), location(self.path)
        if not self.path.endswith(".ipynb"):
            try:
                return importlib.util.decode_source(data)
            except (SyntaxError, UnicodeDecodeError) as error:
                raise NoVerdict(f"Python cannot decode {file}: {error}. Save it as UTF-8.") from None
        try:
            source, unfinished = code_of_notebook(data)
        except (ValueError, KeyError, TypeError) as error:
            raise NoVerdict(f"{file} is no notebook ({type(error).__name__}: {error}). Save it again.") from None
        linecache.cache[self.path] = (len(source), None, source.splitlines(keepends=True), self.path)
        RECORD.rewritten = True
        RECORD.note(f"The lines of {file} are counted through its code cells.")
        for number in unfinished:
            RECORD.note(f"Code cell {number} of {file} has a syntax error, and was left out.")
        return source


@lru_cache(maxsize=MOST_ANALYSED)
def _analysed(source: str, file: str) -> tuple[Program, str | None, bool]:
    """A module's statements, its docstring, and whether it holds notebook commands. Each target imports it again."""
    tree, had_commands = parse_without_commands(source, file)
    return Program(statements_of(list(top_level(tree)))), ast.get_docstring(tree, clean=False), had_commands


def _finder(entry: str) -> machinery.FileFinder:
    """A path hook for the user's folders. Installed packages are imported whole, and keep their bytecode."""
    if not (RECORD.owns(entry) and Path(entry).is_dir()):
        raise ImportError
    return machinery.FileFinder(
        entry, (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (UsersLoader, machinery.SOURCE_SUFFIXES)
    )


def search_first(folders: list[Path]) -> None:
    """Put folders first on sys.path, and forget the other project's modules whose names now mean other files."""
    entries = list(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    RECORD.search_path = RECORD.search_path or list(sys.path)
    RECORD.roots.update(map(Path, entries))
    sys.path[:] = [*entries, *(entry for entry in sys.path if entry not in entries)]
    _forget_finders()
    for top in {name.partition(".")[0] for name in _project_modules()}:
        spec = machinery.PathFinder.find_spec(top, entries)
        if spec and spec.origin != getattr(sys.modules.get(top), "__file__", None):
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]


def is_users(module: str) -> bool:
    """Whether the module of this name is one whose statements run on demand."""
    return type(sys.modules.get(module)) is ProjectModule


def is_plain_import_safe() -> bool:
    """Whether a plain import of the modules that are loaded would do nothing but what was done here."""
    executions = filter(None, map(execution_of, _project_modules().values()))
    whole = all(execution.is_whole for execution in executions if RECORD.owns(execution.file))
    return whole and not (RECORD.wrote or RECORD.rewritten)


@contextmanager
def forgetting_imports() -> Iterator[None]:
    """Afterwards, put back the working folder, the environment, the search path and all that was patched.

    The user's modules are forgotten, so that the next target gets its own. What they have registered with a library
    cannot be undone, and often cannot be done twice. Such modules stay as a plain import would leave them.
    """
    path, variables, earlier = list(sys.path), dict(os.environ), set(sys.modules)
    RECORD.clear()
    try:
        with chdir(Path.cwd()):
            yield
    finally:
        if RECORD.roots:
            if not RECORD.registered:
                undo_patches()
                _forget_modules(besides=earlier)
            import_plainly_again()
            sys.path[:] = path
            for name in os.environ.keys() - variables.keys():
                del os.environ[name]
            os.environ.update(variables)
            discard_writes()


def import_plainly_again() -> None:
    """Have later imports from the user's folders run whole modules, as Python does."""
    _forget_finders()
    sys.path_hooks[:] = [hook for hook in sys.path_hooks if hook is not _finder]


def _project_modules() -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if type(module) is ProjectModule}


def _forget_modules(besides: set[str]) -> None:
    """Remove the user's modules from sys.modules, with the folders that were imported as packages."""
    for name in sorted(sys.modules.keys() - besides, reverse=True):  # a package after its modules
        spec = vars(sys.modules[name]).get("__spec__") if isinstance(sys.modules[name], ModuleType) else None
        is_folder = spec is not None and not spec.has_location and any(map(RECORD.owns, _folders_of(spec)))
        if is_folder or (spec is not None and isinstance(spec.loader, UsersLoader)):
            module, (parent, _, child) = sys.modules.pop(name), name.rpartition(".")
            if parent in besides and vars(sys.modules[parent]).get(child) is module:
                delattr(sys.modules[parent], child)


def _folders_of(spec: machinery.ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or [])


def _forget_finders() -> None:
    for entry in [entry for entry in sys.path_importer_cache if RECORD.owns(entry)]:
        del sys.path_importer_cache[entry]
