"""What a piece of Python does to objects that exist already, as far as its syntax tells."""

import ast
import builtins
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ...data.names import says
from .variables import path_of, running

# Calls that decide what later imports and file names mean.
SURROUNDINGS = ("sys.path.", "sys.modules.", "os.environ.", "os.chdir.", "os.putenv.", "site.addsitedir.")
IMPORTERS = ("import_module", "__import__")
NAMESPACES = ("globals", "locals", "vars")


@dataclass
class Effects:
    changes: set[str] = field(default_factory=set)  # objects that it assigns into, or calls a method of for its effect
    may_change: set[str] = field(default_factory=set)  # objects that it hands to a function, or calls a method of
    called: set[str] = field(default_factory=set)  # functions that it calls by name
    lent: dict[str, set[str]] = field(default_factory=dict)  # objects given to a function whose result is kept, by that
    patches: bool = False  # it changes an imported object, which code in any module may then meet
    sets_defaults: bool = False  # it sets a library's seed or default
    registers: set[str] = field(default_factory=set)  # imported names through which it asks for a lasting change
    binds_any: bool = False  # it assigns globals by their names as strings
    trains: bool = False


def effects_of(nodes: Iterable[ast.AST], imported: Container[str]) -> Effects:
    """The effects of running these statements, without those of the functions that they call."""
    effects = Effects()
    evaluated = list(running(nodes))
    for_effect = {id(node.value) for node in evaluated if isinstance(node, ast.Expr)}
    for node in evaluated:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            _note_store(effects, node, imported)
        elif isinstance(node, ast.Call):
            _note_call(effects, node, imported, id(node) in for_effect)
        for decorator in getattr(node, "decorator_list", ()):
            _note_decorator(effects, decorator, imported)
    for loop in reversed(evaluated):  # inner ones first
        if isinstance(loop, ast.For | ast.comprehension):  # as in `for weight in model.parameters(): weight.zero_()`
            variables = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
            if variables & (effects.changes | effects.may_change):
                effects.may_change.update(root for root in roots_of([loop.iter]) if root not in imported)
    return effects


def roots_of(expressions: Iterable[ast.AST]) -> set[str]:
    """The variables whose objects, or parts of them, these expressions give."""
    roots = set()
    for expression in expressions:
        if isinstance(expression, ast.List | ast.Tuple):
            roots |= roots_of(expression.elts)
        elif isinstance(expression, ast.Call) and getattr(expression.func, "id", "") in vars(builtins):
            roots |= roots_of(expression.args)  # as enumerate(model.blocks)
        else:
            roots.update(path_of(expression)[:1])
    return roots


def accessor_of(expression: ast.AST) -> str | None:
    """For `get_config().size` or `Settings()["size"]`, the function. Given nothing, it may return one shared object."""
    while isinstance(expression, ast.Attribute | ast.Subscript):
        expression = expression.value
    if isinstance(expression, ast.Call) and isinstance(expression.func, ast.Name):
        return None if expression.args or expression.keywords else expression.func.id
    return None


def note_shared_change(effects: Effects, accessor: str, imported: Container[str]) -> None:
    """Note a change to what an accessor has returned."""
    if accessor in NAMESPACES:
        effects.binds_any = True
    elif accessor in imported:
        effects.patches |= says("settings", accessor)
    elif not hasattr(builtins, accessor):
        effects.may_change.add(accessor)


def _note_store(effects: Effects, target: ast.AST, imported: Container[str]) -> None:
    if accessor := accessor_of(target):
        note_shared_change(effects, accessor, imported)
    for root in path_of(target)[:1]:
        if root in imported:
            effects.patches = True
        else:
            effects.changes.add(root)


def _note_call(effects: Effects, call: ast.Call, imported: Container[str], for_effect: bool) -> None:
    """`for_effect` says that the call's result is thrown away."""
    path = path_of(call.func)
    verb = call.func.attr if isinstance(call.func, ast.Attribute) else "".join(path[-1:])
    effects.trains |= _trains(verb, path, call)
    if says("changes", verb) and (accessor := accessor_of(call.func)):
        note_shared_change(effects, accessor, imported)
    if not path or says("reports", verb) or says("reads", *path[1:]):
        return
    if len(path) == 1:
        effects.called.add(verb)
    if verb in ("setattr", "delattr") and call.args:
        _note_store(effects, call.args[0], imported)
    elif path == ["exec"]:
        effects.binds_any = True
    elif verb in IMPORTERS:
        effects.patches |= for_effect
    elif for_effect and says("defaults", verb) and (len(path) == 1 or path[0] in imported):
        effects.sets_defaults = True
    elif path[0] in imported:
        _note_library_call(effects, path, for_effect)
    elif len(path) > 1:
        (effects.changes if for_effect or says("changes", verb) else effects.may_change).add(path[0])
        effects.patches |= verb in ("define", "impl")  # of a torch.library.Library, whose operators are global
    if len(path) > 1 or not hasattr(builtins, verb):
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        given = {root for root in roots_of(arguments) if root not in imported}
        if for_effect or (says("changes", verb) and _are_whole(arguments)):
            effects.may_change |= given
        elif given:
            effects.lent.setdefault(".".join(path), set()).update(given)


def _are_whole(arguments: list[ast.expr]) -> bool:
    """Whether a call is given an object itself, as in `load_model(model)` and not in `load_dataset(args.name)`."""
    return any(isinstance(argument, ast.Name) for argument in arguments)


def _note_library_call(effects: Effects, path: list[str], for_effect: bool) -> None:
    if f"{'.'.join(path)}.".startswith(SURROUNDINGS):
        effects.patches |= for_effect
    elif "patch" in path or (for_effect and says("registers", path[-1])):
        effects.registers.add(path[0])
    elif for_effect and says("changes", path[-1]):
        effects.may_change.add(path[0])


def _note_decorator(effects: Effects, decorator: ast.AST, imported: Container[str]) -> None:
    path = path_of(decorator.func if isinstance(decorator, ast.Call) else decorator)
    if not path:
        return
    if path[0] in imported and says("registers", path[-1]):
        effects.registers.add(path[0])
    elif len(path) == 1:
        effects.called.add(path[0])
    elif path[0] not in imported:
        effects.may_change.add(path[0])


def _trains(verb: str, path: list[str], call: ast.Call) -> bool:
    """`model.train()` sets a mode, and `tokenizer.fit(text)` may be what a model's size depends on."""
    if isinstance(call.func, ast.Attribute) and verb == "backward":
        return True
    return len(path) > 1 and verb in ("step", "fit", "train") and says("trainer", path[-2])
