"""From a target's name to the object that it names, importing files as their authors run them."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..data.errors import NoVerdict, did_you_mean
from .guard import Stopped, guarding
from .notebooks import without_commands

FORMS = "A target is file.py:Name, package.module:Name, file.py or hf:NAME."
GUARD = 'Put code that trains, loads or saves data, or reads arguments under `if __name__ == "__main__":`.'
_STDLIB = Path(traceback.__file__).parent
_roots: set[Path] = set()  # the user's folders that were put on sys.path
_stops: list[ModuleType] = []  # the modules that a stop has ended, innermost first
_noted: dict[str, str] = {}  # by file


def split(name: str) -> tuple[str, str | None]:
    """The file or module, and the attribute if one is named. The colon of a Windows drive is no separator."""
    found = re.fullmatch(r"(.+?)::?([^:/\\]*)", name)
    return (found[1], found[2] or None) if found else (name, None)


def is_file(source: str) -> bool:
    """Whether the source is spelt as a path, not as a dotted module."""
    return source.endswith((".py", ".ipynb")) or not all(word.isidentifier() for word in source.split("."))


def import_source(source: str) -> ModuleType:
    """Import a file or a dotted module."""
    if not is_file(source):
        _search_first([Path.cwd(), Path.cwd() / "src"])
        return _imported(source, partial(importlib.import_module, source))
    path = _existing_file(source)
    root = _import_root(path)
    _search_first([root, Path.cwd(), Path.cwd() / "src"])
    if path.parent != root and str(path.parent) not in sys.path:
        _roots.add(path.parent)
        sys.path.append(str(path.parent))  # last, since a package's `types.py` must not hide the standard one
    return _imported(source, partial(_import_file, path, root), path)


def _imported(source: str, load: Callable[[], ModuleType], file: Path | None = None) -> ModuleType:
    """A script that is stopped gives its module as it then stands."""
    _stops.clear()
    with _importing(source), guarding(_roots):
        try:
            return load()
        except Stopped as stop:
            module = _stops[-1] if _stops else None
            if module is None or (module.__name__ != source and module.__file__ != str(file)):
                raise NoVerdict(f"Importing {source} would {stop}{_place(stop)}. {GUARD}") from None
            sys.modules[module.__name__] = module
            _noted[module.__file__ or ""] = (
                f"Its import was stopped where it would {stop}{_place(stop)}. What follows there was not run. {GUARD}"
            )
            return module


def lookup(module: ModuleType, attribute: str) -> object:
    """A module's attribute, or an attribute of that: `Model`, `model.encoder`, `model.layers.0`."""
    found: object = module
    for word in attribute.split("."):
        if not hasattr(found, word):
            raise NoVerdict(f"{module.__name__} has no {attribute!r}. {_instead(module, found, word)}")
        found = getattr(found, word)
    return found


def _instead(module: ModuleType, holder: object, word: str) -> str:
    """Advice for an attribute that is missing."""
    members = {name: member for name, member in getattr(holder, "__dict__", {}).items() if callable(member)}
    own = sorted(name for name, member in members.items() if getattr(member, "__module__", "") == module.__name__)
    listed = f"Choose from: {', '.join(own)}." if own else "Name a function, a class or an instance."
    near = did_you_mean(word, [name for name in dir(holder) if not name.startswith("_")])
    return " ".join([*notes(module), near or listed])


def notes(module: ModuleType) -> tuple[str, ...]:
    """How its import differed from a plain one, if it did."""
    note = _noted.get(getattr(module, "__file__", None) or "")
    return (note,) if note else ()


def _existing_file(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    if (path / "__init__.py").is_file():
        return path.resolve() / "__init__.py"
    if path.is_dir():
        raise NoVerdict(
            f"{source} is a folder. Name a file in it, run `spec-transformer init {source}` to list its targets, "
            f"or give hf:{source} if it holds a Hugging Face model."
        )
    if not path.is_file():
        near = get_close_matches(path.name, [file.name for file in path.parent.glob("*.py")], n=1)
        hint = f"Did you mean {str(Path(source).with_name(near[0]))!r}?" if near else FORMS
        raise NoVerdict(f"There is no file {source}. {hint}")
    if path.suffix != ".py":
        raise NoVerdict(f"{source} is not a Python file. Save the code that defines the model as a .py file.")
    return path.parent.resolve() / path.name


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
    loader = _UsersLoader(name, str(file)) if file.is_file() else None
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


class _UsersLoader(machinery.SourceFileLoader):
    """For the user's own files. It leaves __pycache__ alone: nothing is left behind, and no quick edit is missed."""

    def path_stats(self, path: str) -> dict:
        raise OSError

    def source_to_code(self, data: Any, path: Any, *rest: Any, **options: Any) -> CodeType:  # type: ignore[override]
        source = importlib.util.decode_source(data)
        plain = without_commands(source, path)
        _noted[path] = "" if plain == source else "Its notebook commands were passed over."
        return compile(plain, path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Stopped:
            _stops.append(module)
            raise


def _finder(entry: str) -> machinery.FileFinder:
    """A path hook for the user's folders. Installed packages keep their bytecode."""
    folder = Path(entry)
    installed = {"site-packages", "dist-packages"}.intersection(folder.parts) or folder.is_relative_to(_STDLIB)
    if installed or not folder.is_dir() or not any(map(folder.is_relative_to, _roots)):
        raise ImportError
    return machinery.FileFinder(
        entry, (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_UsersLoader, machinery.SOURCE_SUFFIXES)
    )


def _search_first(folders: list[Path]) -> None:
    """Put folders first on sys.path, and forget an earlier target's modules whose names now mean other files."""
    entries = list(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    _roots.update(map(Path, entries))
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
    return type(module) is ModuleType and isinstance(vars(module).get("__loader__"), _UsersLoader)


@contextmanager
def _importing(source: str) -> Iterator[None]:
    """Hide our arguments from a script that parses its own, and turn whatever it raises into advice."""
    arguments, sys.argv = sys.argv, [source]
    try:
        yield
    except ModuleNotFoundError as error:
        if f"{source}.".startswith(f"{error.name}."):
            raise NoVerdict(f"There is no module {error.name!r} for {sys.executable}. {_meant(source)}") from error
        raise NoVerdict(
            f"{source} needs the module {error.name or str(error)!r}, which is not installed{_place(error)}. "
            f"Install it for {sys.executable}, or add its folder to PYTHONPATH."
        ) from error
    except SystemExit as error:
        raise NoVerdict(f"Importing {source} called exit({error.code!r}){_place(error)}. {GUARD}") from error
    except SyntaxError as error:
        raise NoVerdict(f"Cannot import {source}: {error.msg} ({error.filename}:{error.lineno}).") from error
    except Exception as error:
        hint = "" if isinstance(error, ImportError | NameError) else f" {GUARD}"
        raise NoVerdict(f"Importing {source} raised {type(error).__name__}: {error}{_place(error)}.{hint}") from error
    finally:
        sys.argv = arguments


def _meant(source: str) -> str:
    """Advice for a dotted name that is no module."""
    module, _, name = source.rpartition(".")
    if Path(f"{source}.py").is_file():
        return f"Did you mean {source}.py?"
    return f"Did you mean {module}:{name}?" if hasattr(sys.modules.get(module), name) else FORMS


def _place(error: BaseException) -> str:
    """The innermost top-level statement that was running."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
