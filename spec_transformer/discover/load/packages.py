"""Which packages a statement imports, and whether those are the user's own."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec

from .record import RECORD
from .statements import Statement


@dataclass(frozen=True)
class Imports:
    """Reads the import statements of one module."""

    package: str | None  # from which its relative imports start

    def modules_of(self, node: ast.AST) -> Iterator[str]:
        """The absolute names of the modules that an import statement names."""
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package raises when it is run
                yield importlib.util.resolve_name("." * node.level + (node.module or ""), self.package)

    def modules_by(self, statement: Statement) -> list[str]:
        """Those that any import inside the statement names."""
        return [name for part in statement.imports for name in self.modules_of(part)]

    def packages(self, statements: Iterable[Statement]) -> set[str]:
        return {name.partition(".")[0] for statement in statements for name in self.modules_by(statement)}

    def load_a_library(self, statements: Iterable[Statement], besides: Iterable[Statement] = ()) -> bool:
        """Whether these statements import a third-party package that is not loaded, and that the others do not."""
        packages = {name for name in self.packages(statements) if name not in sys.modules} - sys.stdlib_module_names
        return bool(packages) and not all(map(is_project_package, packages - self.packages(besides)))


def _package_of(module: str) -> ModuleSpec | None:
    """How the module's outermost package is imported. Nothing is imported to find out."""
    top = module.partition(".")[0]
    return getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)


def is_installed_package(module: str) -> bool:
    return _package_of(module) is not None and not is_project_package(module)


def is_project_package(module: str) -> bool:
    """Whether a module's outermost package is the user's own."""
    spec = _package_of(module)
    if spec is None:
        return False
    if spec.origin is None or not spec.has_location:  # a folder without __init__.py
        return any(map(RECORD.owns, spec.submodule_search_locations or []))
    return getattr(spec.loader, "runs_on_demand", False)
