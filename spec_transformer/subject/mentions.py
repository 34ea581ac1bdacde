"""Where a target's source code names one of its attributes."""

import ast
import sys
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from ..data.names import says
from .code import code_objects, methods_of, names_used, own_classes, source, strings_used, syntax_of
from .coverage import Coverage


class Mention(NamedTuple):
    file: str
    line: int
    conditional: bool  # it lies in an expression that may pass it over, such as `a if flag else b`


def named_attributes(modules: list[nn.Module]) -> set[str]:
    """The attributes that the modules' methods name outside of constructors, or that code beside them reads.

    A training loop in the same file may be all that calls `model.generator`.
    """
    methods = _methods(modules)
    named = {*names_used(methods), *strings_used(methods)}
    files = {getattr(sys.modules.get(type(modules[0]).__module__), "__file__", None) or "", source(modules[0])[0]}
    for node in (node for file in files for node in ast.walk(syntax_of(file))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and not _starts_at_self(node):
            named.add(node.attr)
    return named


def only_named_by_code_that_ran(modules: list[nn.Module], attribute: str, coverage: Coverage) -> bool:
    """Whether every line of the modules' methods that names the attribute ran, and so no other path could use it."""
    mentions = []
    for method in _methods(modules):
        if attribute in strings_used([method]):
            return False
        if attribute in names_used([method]):
            code = next(code_objects(method))
            lines = {line for inner in code_objects(method) for _, _, line in inner.co_lines()}
            found = _mentions(syntax_of(code.co_filename), code.co_filename, attribute)
            mentions += [each for each in found if each.line in lines] or [Mention("", 0, conditional=True)]
    return bool(mentions) and all(coverage.ran(file, line) and not conditional for file, line, conditional in mentions)


def _methods(modules: list[nn.Module]) -> list[object]:
    classes = own_classes(modules)
    return [method for cls in classes for name, method in methods_of(cls).items() if not says("initialiser", name)]


def _starts_at_self(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name) and node.id == "self"


def _mentions(node: ast.AST, file: str, attribute: str, conditional: bool = False) -> Iterator[Mention]:
    if isinstance(node, ast.Attribute) and node.attr == attribute:
        yield Mention(file, node.end_lineno or node.lineno, conditional)
    conditional = conditional or isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda | ast.Compare)
    for child in ast.iter_child_nodes(node):
        yield from _mentions(child, file, attribute, conditional)
