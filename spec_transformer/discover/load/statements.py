"""A module's top-level statements, each with the names that it binds, reads and changes."""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import cast

from ...data.names import says
from .effects import Effects, accessor_of, effects_of, note_shared_change, roots_of
from .variables import DEFINITIONS, FUNCTIONS, body_of, bound, bound_by, declared_global, path_of, running, used

IMPORTS = (ast.Import, ast.ImportFrom)
# Calling these has no effect and takes no time.
PURE = ("abs", "bool", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "range", "set", "str", "tuple")
ANY_NAME = "*"  # among the names that a statement binds: which ones cannot be told


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    index: int
    binds: set[str]
    reads: set[str]  # while it runs
    reads_later: set[str]  # when the functions that it defines are called
    calls: bool  # whether running it calls anything but a pure builtin
    effects: Effects
    imports: list[ast.Import | ast.ImportFrom] = field(default_factory=list)  # that running it performs
    code: CodeType | None = None  # once it has been compiled

    @property
    def defines(self) -> bool:
        return isinstance(self.node, DEFINITIONS)

    @property
    def always_binds(self) -> bool:
        """Whether what its names held before no longer matters. `import a.b` adds to an earlier `import a.c`."""
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return isinstance(self.node, ast.ImportFrom) or bool(self.node.names[0].asname)
        return isinstance(self.node, (*DEFINITIONS, ast.Assign)) or (
            isinstance(self.node, ast.AnnAssign) and self.node.value is not None
        )


def statements_of(nodes: list[ast.stmt]) -> list[Statement]:
    """The statements, with the effects of the module's own functions added to those that call them."""
    imported = imported_names(nodes)
    statements = [_statement(node, index, imported) for index, node in enumerate(nodes)]
    functions = {node.name: node for node in running(nodes, into_classes=False) if isinstance(node, ast.FunctionDef)}
    definitions = {node.name: node for node in nodes if isinstance(node, DEFINITIONS)}
    constants: set[str] = set()
    for statement in statements:
        effects = statement.effects
        for function in _functions_run(effects, functions):
            _add_effects_of(function, statement, imported)
        for callee in effects.lent.keys() & definitions.keys():
            if changes_its_arguments(definitions[callee]):
                effects.may_change |= effects.lent[callee]
        if effects.binds_any and not statement.defines:
            statement.binds.add(ANY_NAME)
            statement.reads |= constants  # which it may look at, and may replace
        elif isinstance(statement.node, ast.Assign | ast.AnnAssign) and not (statement.calls or statement.reads):
            constants |= statement.binds
    _add_indirect_changes(statements, imported)
    return statements


def top_level(tree: ast.Module) -> Iterator[ast.stmt]:
    """What an import of the module runs, with each imported name as a statement of its own."""
    for node in tree.body:
        is_main = isinstance(node, ast.If) and ast.unparse(node.test) in (
            "__name__ == '__main__'",
            "'__main__' == __name__",
        )
        for part in node.orelse if isinstance(node, ast.If) and is_main else [node]:
            if isinstance(part, IMPORTS):
                yield from (importing(part, alias) for alias in part.names)
            elif not (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)):
                yield part


def importing(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> ast.stmt:
    """The import statement, for this name alone."""
    single = copy.copy(node)
    single.names = [ast.copy_location(alias, node)]
    return single


def imported_names(nodes: list[ast.stmt] | list[ast.AST]) -> set[str]:
    """The names that these statements import, with those for attributes of such, as in `F = nn.functional`."""
    evaluated = list(running(nodes, into_classes=False))
    names = {bound_by(node) for node in evaluated if isinstance(node, ast.alias)}
    for node in evaluated:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute):
            calls = any(isinstance(part, ast.Call) for part in ast.walk(node.value))
            if not calls and names.intersection(path_of(node.value)[:1]):
                names |= bound([node])
        elif (
            isinstance(node, ast.For) and isinstance(node.iter, ast.Tuple | ast.List) and names & roots_of([node.iter])
        ):
            names |= bound([node.target])
    return names


def _statement(node: ast.stmt, index: int, imported: set[str]) -> Statement:
    reads, reads_later = used(node)
    evaluated = list(running([node]))
    binds = bound([node])
    calls = any(_is_call(part) for part in evaluated)
    imports = [part for part in evaluated if isinstance(part, IMPORTS)]
    effects = effects_of([node], imported)
    if isinstance(node, ast.ClassDef):  # what its body assigns into is its own
        effects.changes -= bound(node.body)
    return Statement(node, index, binds, reads, reads_later, calls, effects, imports)


def _is_call(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return not (isinstance(node.func, ast.Name) and node.func.id in PURE)
    return isinstance(node, ast.While) or bool(getattr(node, "decorator_list", None))


def _functions_run(effects: Effects, functions: dict[str, ast.FunctionDef]) -> list[ast.FunctionDef]:
    """The module's functions that these effects call, directly or through others."""
    found = [functions[name] for name in sorted(effects.called & functions.keys())]
    for function in found:
        names = {
            node.func.id
            for node in ast.walk(function)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        }
        found += [functions[name] for name in sorted(names & functions.keys()) if functions[name] not in found]
    return found


def effects_of_calling(function: ast.AST, imported: set[str]) -> Effects:
    """What a call of the function does to global objects. Its inner functions count, as a decorator has them."""
    inner = [node for node in ast.walk(function) if isinstance(node, FUNCTIONS)]
    body = [statement for node in inner for statement in body_of(node)]
    outer = used(function)[1]
    effects = effects_of(body, (imported & outer) | imported_names(body))
    effects.changes = (effects.changes & outer) | declared_global(function)
    effects.may_change &= outer - imported
    # Setting a flag, as in `cudnn.benchmark = True`, is no reason to run a function that may be the whole program.
    flags = [node for node in running(body) if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)]
    if effects.patches and flags:
        rest = [node for node in running(body) if isinstance(node, ast.Assign | ast.Expr) and node not in flags]
        effects.patches = effects_of(rest, (imported & outer) | imported_names(body)).patches
    return effects


def _add_effects_of(function: ast.FunctionDef, statement: Statement, imported: set[str]) -> None:
    effects, added = statement.effects, effects_of_calling(function, imported)
    effects.changes |= declared_global(function)
    effects.may_change |= added.changes | added.may_change
    effects.patches |= added.patches
    effects.registers |= added.registers
    effects.binds_any |= added.binds_any and "globals" in used(function)[1]
    effects.trains |= added.trains


def changes_its_arguments(definition: ast.AST) -> bool:
    """Whether a function, or a class's constructor, may change an object that it is given."""
    if isinstance(definition, ast.ClassDef):
        constructors = [node for node in definition.body if getattr(node, "name", "") == "__init__"]
        return any(map(changes_its_arguments, constructors))
    if not isinstance(definition, ast.FunctionDef):
        return False
    parameters = {argument.arg for argument in ast.walk(definition.args) if isinstance(argument, ast.arg)} - {"self"}
    effects = effects_of(definition.body, imported=())
    assignments = [node for node in running(definition.body) if isinstance(node, ast.Assign)]
    kept = {ast.unparse(node.targets[0]) for node in assignments if roots_of([node.value]) & parameters}
    for target in (ast.unparse(target) for node in assignments for target in node.targets):
        if any(target.startswith((f"{holder}.", f"{holder}[")) for holder in kept):  # as in `self.config.size = 8`
            return True
    return bool(parameters & (effects.changes | effects.may_change))


def _wholes(statements: list[Statement], imported: set[str]) -> dict[str, set[str]]:
    """For each name, the objects whose parts it may hold, as after `head = model.head` or a loop over a model."""
    wholes: dict[str, set[str]] = defaultdict(set)
    for statement in statements:
        for node in running([statement.node], into_classes=False) if not statement.defines else ():
            if isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Attribute | ast.Subscript):
                for name in bound(node.targets):
                    wholes[name] |= roots_of([node.value]) - imported
            elif isinstance(node, ast.For | ast.comprehension):
                for name in statement.binds | statement.effects.changes:
                    wholes[name] |= roots_of([node.iter]) - imported
    return wholes


def _add_indirect_changes(statements: list[Statement], imported: set[str]) -> None:
    """A change to a part, to what an accessor has returned, or to a patcher is a change to what stands behind it."""
    wholes = _wholes(statements, imported)
    assignments = [statement for statement in statements if isinstance(statement.node, ast.Assign)]
    origins = {name: statement for statement in assignments for name in statement.binds}
    for statement in statements:
        effects = statement.effects
        for name in effects.changes & origins.keys():
            origin = origins[name]
            effects.registers |= origin.effects.registers
            accessor = accessor_of(cast(ast.Assign, origin.node).value)
            if accessor and (accessor[0].islower() or says("settings", accessor)):
                note_shared_change(effects, accessor, imported)
        # Reading a defaultdict adds to it.
        effects.may_change.update(
            name for name in statement.reads & origins.keys() if "defaultdict" in origins[name].reads
        )
        changed = list(effects.changes | effects.may_change)
        for name in changed:
            changed += wholes[name].difference(changed)
        effects.may_change.update(set(changed) - effects.changes)
