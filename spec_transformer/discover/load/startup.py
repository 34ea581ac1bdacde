"""What importing one of the user's modules runs, whatever the target is: its patches, and its plain definitions."""

import ast
from collections.abc import Iterator

from .modules import Execution
from .packages import is_project_package
from .record import RECORD
from .slicing import Program
from .statements import Statement, changes_its_arguments, effects_of_calling, imported_names, importing, statements_of
from .variables import path_of


def start(execution: Execution) -> None:
    """Run what an import of the module does whatever is asked of it."""
    _run_patches(execution)  # first, since they may extend the search path
    if _read_project_imports(execution):
        _run_patches(execution)
    execution.run_spare_statements()


def _run_patches(execution: Execution) -> None:
    """Run the statements that change imported objects, and the imports that are there for their effect alone."""
    read = set().union(*(statement.reads | statement.reads_later for statement in execution.program.statements))
    for statement in execution.program.statements:
        effects = statement.effects
        for_effect = isinstance(statement.node, ast.Import) and not statement.binds & read
        if (effects.patches or effects.registers or effects.sets_defaults or for_effect) and not effects.trains:
            execution.attempt(execution.program.slice_from(statement, called=True), statement)
            if isinstance(statement.node, ast.Assign) and isinstance(statement.node.value, ast.Name):
                # What it has put there may be filled in later.
                execution.attempt(execution.program.slice_for(statement.node.value.id, called=True), statement)
            if statement.node in execution.done and _names_a_library(execution, effects.registers):
                RECORD.registered = True


def _read_project_imports(execution: Execution) -> bool:
    """Look into the project's modules that are imported with `*`, or whose functions are called for their effect.

    Returns whether that changed what is known of the statements.
    """
    stars = [node for node in execution.nodes if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
    for star in stars:
        if other := execution.project_module(star):
            at = execution.nodes.index(star)
            execution.nodes[at : at + 1] = [importing(star, ast.alias(name)) for name in _public_names(other)]
    if stars:
        execution.program, execution.imported = Program(statements_of(execution.nodes)), imported_names(execution.nodes)
    for statement in execution.program.statements:
        for callee, given in statement.effects.lent.items():
            if any(
                changes_its_arguments(node) for _, node in _defined_elsewhere(execution, callee.split("."), statement)
            ):
                execution.program.add_guess(statement, given)
    others = [one for one in execution.program.statements if not (one.effects.patches or one.effects.registers)]
    patching = [one for one in others if _calls_a_patching_function(execution, one)]
    for statement in patching:
        statement.effects.patches = True
    return bool(stars or patching)


def _public_names(execution: Execution) -> list[str]:
    """What `from module import *` gives."""
    execution.provide("__all__")
    return list(execution.scope.get("__all__", [name for name in execution.program.binders if name[0] not in "_*"]))


def _calls_a_patching_function(execution: Execution, statement: Statement) -> bool:
    """Whether it calls, or is decorated with, a function of another project module that changes global objects."""
    node = statement.node
    calls = [node.value] if isinstance(node, ast.Expr) else getattr(node, "decorator_list", [])
    for call in calls:
        for other, function in _defined_elsewhere(execution, path_of(getattr(call, "func", call)), statement):
            if isinstance(function, ast.FunctionDef):
                effects = effects_of_calling(function, other.imported)
                if (effects.patches or effects.registers or effects.changes) and not effects.trains:
                    return True
    return False


def _defined_elsewhere(
    execution: Execution, path: list[str], reader: Statement
) -> Iterator[tuple[Execution, ast.stmt]]:
    """The statements in another project module that define `name` or `module.name`, with that module."""
    for source in execution.program.writers(path[0], reader.index) if path else []:
        if other := execution.project_module(source.node):
            name = path[-1] if len(path) > 1 else source.imports[0].names[0].name
            yield from ((other, statement.node) for statement in other.program.binders.get(name, []))


def _names_a_library(execution: Execution, names: set[str]) -> bool:
    """Whether one of the names is imported from outside the project."""
    sources = (execution.imports.packages(execution.program.binders.get(name, [])) for name in names)
    return not all(any(map(is_project_package, packages)) for packages in sources)
