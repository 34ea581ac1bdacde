"""Which global names a piece of Python binds and reads, by its syntax tree."""

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def body_of(function: ast.AST) -> list[ast.AST]:
    body = getattr(function, "body", [])
    return body if isinstance(body, list) else [body]


def running(nodes: Iterable[ast.AST], into_classes: bool = True) -> Iterator[ast.AST]:
    """The nodes that are evaluated when these are. A function's body is not; its decorators and defaults are."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        closed = isinstance(node, FUNCTIONS) or (isinstance(node, ast.ClassDef) and not into_classes)
        pending += _children(node, with_body=not closed)


def _children(node: ast.AST, with_body: bool = True) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, without the markers such as Load, which are half of all nodes."""
    children: list[ast.AST] = []
    for name in node._fields:
        value = getattr(node, name, None)
        if name == "ctx" or (name == "body" and not with_body):
            continue
        if isinstance(value, list):
            children += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            children.append(value)
    return children


def bound_by(alias: ast.alias) -> str:
    """The name that `import a.b` or `from a import b as c` binds."""
    return alias.asname or alias.name.partition(".")[0]


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these statements may assign, define, import or delete in their own scope."""
    evaluated = list(running(nodes, into_classes=False))
    loop_variables = {
        id(part) for node in evaluated if isinstance(node, ast.comprehension) for part in ast.walk(node.target)
    }
    names = set()
    for node in evaluated:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and id(node) not in loop_variables:
            names.add(node.id)
        elif isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(bound_by(node))
    return names


def declared_global(function: ast.AST) -> set[str]:
    return {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}


def used(node: ast.AST) -> tuple[set[str], set[str]]:
    """The outer names that the node reads while it runs, and those that its functions read when they are called."""
    if isinstance(node, ast.Name):
        return (set() if isinstance(node.ctx, ast.Store) else {node.id}), set()
    has_scope = isinstance(node, (*FUNCTIONS, ast.ClassDef))
    now, later = _used_by_all(_children(node, with_body=not has_scope))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        now.add(node.target.id)
    elif isinstance(node, COMPREHENSIONS):
        variables = bound(generator.target for generator in node.generators)
        now = (now - variables) | used(node.generators[0].iter)[0]
        later -= variables
    elif isinstance(node, FUNCTIONS):
        parameters = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        local = parameters | bound(body_of(node))
        reads = set().union(*_used_by_all(body_of(node)))
        later |= reads - local
        if reads & local:
            later |= reads & declared_global(node)
    elif isinstance(node, ast.ClassDef):
        members: set[str] = set()
        for statement in node.body:
            by_statement, by_methods = used(statement)
            now |= by_statement - members
            later |= by_methods
            members |= bound([statement])
    return now, later


def _used_by_all(nodes: Iterable[ast.AST]) -> tuple[set[str], set[str]]:
    now: set[str] = set()
    later: set[str] = set()
    for node in nodes:
        at_once, on_call = used(node)
        now |= at_once
        later |= on_call
    return now, later


def path_of(node: ast.AST) -> list[str]:
    """The names along `a.b[0].c().d`, as ["a", "b", "c", "d"]. It is empty if no variable stands first."""
    names = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):  # its result is no part of the function
            return []
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id, *reversed(names)] if isinstance(node, ast.Name) else []
