"""The lines of a script that import the target."""

import keyword
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType

from ..discover import load
from ..discover.prepare import Prepared
from .preamble import Preamble


def target_imports(prepared: Prepared, target_name: str, preamble: Preamble) -> str:
    """Lines that import the target, and whatever else the script names of the target's code or of a library."""
    built = prepared.built
    source, _ = load.split(target_name)
    module = built.module
    if module is None:
        lines = []
        homes = {name: home or built.obj.__module__ for name, home in built.imports.items()}
    else:
        lines = _search_path_lines(module if load.is_file(source) else None)
        homes = {name: module.__name__ if name in vars(module) else home for name, home in built.imports.items()}
    names_from = defaultdict(list)
    for name, home in (preamble.foreign | homes).items():
        names_from[home].append(name)
    for home, names in names_from.items():
        if load.is_users(home) and not load.is_plain_import_safe():
            lines += _loading_lines(home, sorted(names), preamble)
        else:
            lines += _import_lines(home, sorted(names), preamble)
    return "\n".join(lines)


def _search_path_lines(file_module: ModuleType | None) -> list[str]:
    """Put the folders on the path in which the command looks for the target and for what that imports."""
    first = [".", "src"] if Path("src").is_dir() else ["."]
    if file_module is None:
        return [f"sys.path[:0] = {first!r}"]
    file = Path(str(file_module.__file__))
    packages = file_module.__name__.count(".") + (file.stem == "__init__")
    first = list(dict.fromkeys([_relative(file.parents[packages]), *first]))
    lines = [f"sys.path[:0] = {first!r}"]
    if packages:
        lines.append(f"sys.path.append({_relative(file.parent)!r})")
    return lines


def _import_lines(module: str, names: list[str], preamble: Preamble) -> list[str]:
    """A plain import where the module's name allows one."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    renamed_by_us = module.startswith("_target_") or (file.suffix == ".py" and "." in file.stem)
    if renamed_by_us:
        preamble.add_import("runpy")
        return [f"defined = runpy.run_path({_relative(file)!r})", *(f"{name} = defined[{name!r}]" for name in names)]
    if all(word.isidentifier() and not keyword.iskeyword(word) for word in module.split(".")):
        return [f"from {module} import {', '.join(names)}"]
    preamble.add_import("importlib")
    return [f"{name} = importlib.import_module({module!r}).{name}" for name in names]


def _loading_lines(module: str, names: list[str], preamble: Preamble) -> list[str]:
    """For a file whose top level does more than the target needs. A plain import might train, or overwrite files."""
    preamble.add_import("spec_transformer")
    file = _relative(Path(str(sys.modules[module].__file__)))
    return [f"{name} = spec_transformer.load({f'{file}:{name}'!r})" for name in names]


def _relative(path: Path) -> str:
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
