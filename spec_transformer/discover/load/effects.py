"""What a piece of Python does to objects that exist already, as far as its syntax tells."""

import ast
import builtins
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ...data.names import says
from .variables import path_of, running

# Calls that decide what later imports and file names mean.
SURROUNDINGS = ("sys.path.", "sys.modules.", "os.environ.", "os.chdir.", "os.putenv.", "site.addsitedir.")


@dataclass
class Effects:
    changes: set[str] = field(default_factory=set)  # objects that it assigns into, or calls a method of
    may_change: set[str] = field(default_factory=set)  # objects that it hands to a function
    called: set[str] = field(default_factory=set)  # functions that it calls by name
    patches: bool = False  # it changes an imported object, which code in any module may then meet
    registers: set[str] = field(default_factory=set)  # imported names through which it asks for such a change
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
    for loop in evaluated:
        if isinstance(loop, ast.For):  # as in `for weight in model.parameters(): weight.requires_grad = False`
            variables = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
            if variables & (effects.changes | effects.may_change):
                effects.may_change.update(_roots([loop.iter]))
    return effects


def _note_store(effects: Effects, target: ast.AST, imported: Container[str]) -> None:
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
    if not path:
        return
    if len(path) == 1:
        effects.called.add(verb)
    if verb in ("setattr", "delattr") and call.args:
        _note_store(effects, call.args[0], imported)
    elif says("reports", verb) or not (for_effect or says("changes", verb)):
        return
    elif path[0] in imported:
        _note_library_call(effects, path, for_effect)
    elif len(path) > 1:
        effects.changes.add(path[0])
        effects.patches |= verb in ("define", "impl")  # of a torch.library.Library, whose operators are global
    if for_effect and not (len(path) == 1 and hasattr(builtins, verb)):
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        effects.may_change.update(root for root in _roots(given) if root not in imported)


def _note_library_call(effects: Effects, path: list[str], for_effect: bool) -> None:
    if not for_effect:
        return
    if f"{'.'.join(path)}.".startswith(SURROUNDINGS):
        effects.patches = True
    elif says("registers", path[-1]):
        effects.registers.add(path[0])
    elif says("changes", path[-1]):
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


def _roots(expressions: Iterable[ast.AST]) -> set[str]:
    """The variables whose objects, or parts of them, these expressions give."""
    roots = set()
    for expression in expressions:
        if isinstance(expression, ast.Call) and isinstance(expression.func, ast.Name):  # as enumerate(model.blocks)
            roots |= _roots(expression.args)
        else:
            roots.update(path_of(expression)[:1])
    return roots
