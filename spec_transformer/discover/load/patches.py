"""Undoing what the user's code assigns to imported objects, as in `torch.nn.functional.softmax = mine`."""

import ast
import copy
from contextlib import suppress
from functools import partial
from types import ModuleType

from .record import RECORD
from .statements import imported_names
from .variables import FUNCTIONS, body_of, bound, path_of, used

REMEMBER = "__spec_transformer_remember__"  # the name of `remember` in the user's modules


def remember(owner: object, name: str) -> None:
    """Note an attribute's value, to put it back after the target."""
    held = vars(owner) if isinstance(owner, type | ModuleType) else {}  # which keeps a staticmethod one
    if name in held:
        RECORD.undo.append(partial(setattr, owner, name, held[name]))
    elif not isinstance(owner, type) and hasattr(owner, name):
        RECORD.undo.append(partial(setattr, owner, name, getattr(owner, name)))
    else:
        RECORD.undo.append(partial(delattr, owner, name))


def undo_patches() -> None:
    while RECORD.undo:
        with suppress(AttributeError, TypeError):  # the patch itself was refused
            RECORD.undo.pop()()


class Remembering(ast.NodeTransformer):
    """Puts a call of `remember` before each statement that sets an attribute of an imported object."""

    def __init__(self, imported: set[str]) -> None:
        self.imported = imported

    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        if isinstance(node, ast.expr):
            return node
        if isinstance(node, FUNCTIONS):
            body = body_of(node)
            if not any(_attributes_set(part) for part in ast.walk(node)):
                return node
            inside = Remembering((self.imported & used(node)[1]) - bound(body) | imported_names(body))
            return inside.generic_visit(node)
        calls = []
        for owner, name in _attributes_set(node):
            if self.imported.intersection(path_of(owner)[:1]):
                call = ast.Call(ast.Name(REMEMBER, ast.Load()), [copy.deepcopy(owner), name], [])
                calls.append(ast.fix_missing_locations(ast.copy_location(ast.Expr(call), node)))
        return [*calls, node] if calls else self.generic_visit(node)


def _attributes_set(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """The owner and the name of each attribute that a simple statement assigns or deletes, other than those of self."""
    match node:
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            attributes = [target for target in targets if isinstance(target, ast.Attribute)]
        case ast.AugAssign(target=ast.Attribute() as target):
            attributes = [target]
        case ast.Expr(ast.Call(ast.Name("setattr" | "delattr"), [owner, name, *_])):
            return [(owner, name)]
        case _:
            return []
    return [(target.value, ast.Constant(target.attr)) for target in attributes if path_of(target)[:1] != ["self"]]
