"""Telling from source code alone whether a function or class computes an attention.

Each expression gets a stage: nothing, scores (a product of two activations), weights (a softmax of scores), or an
attention's result (a product with weights). Assignments pass the stage on.
"""

import ast
from collections.abc import Collection
from enum import IntEnum

from ...data.names import says

Definition = ast.FunctionDef | ast.ClassDef
PRODUCTS = {"matmul", "bmm", "mm", "einsum", "dot", "tensordot", "baddbmm"}
SOFTMAXES = {"softmax", "exp", "exp2"}
SUMMARIES = {"argmax", "multinomial", "item", "tolist", "allclose", "equal", "len", "int"}  # they end a computation
TRANSPOSITIONS = {"T", "mT", "t", "transpose", "swapaxes", "permute"}


class Stage(IntEnum):
    NOTHING = 0
    SCORES = 1
    WEIGHTS = 2
    RESULT = 3


def attending(definitions: list[Definition]) -> set[str]:
    """The names of those that compute an attention, or return the result of a function among them that does."""
    found: set[str] = set()
    own = {definition.name for definition in definitions}
    while True:
        functions = {d.name for d in definitions if isinstance(d, ast.FunctionDef)} & found
        more = {d.name for d in definitions if d.name not in found and attends(d, functions, own)}
        if not more:
            return found
        found |= more


def attends(definition: Definition, known: Collection[str] = (), own: Collection[str] = ()) -> bool:
    """`known` are functions that attend. `own` are all that the file defines, whose names prove nothing."""
    reader = _Reader(definition, known, own)
    reader.visit(definition)
    return reader.returns_result or (reader.computes and isinstance(definition, ast.ClassDef))


class _Reader(ast.NodeVisitor):
    def __init__(self, definition: Definition, known: Collection[str], own: Collection[str]) -> None:
        self.known, self.own = known, own
        self.in_class = isinstance(definition, ast.ClassDef)
        self.parameters = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
        self.stages: dict[str, Stage] = {}  # by variable
        self.computes = self.returns_result = False

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            self._bind(target, self._stage(node.value))

    def visit_AugAssign(self, node: ast.AugAssign | ast.AnnAssign) -> None:
        if node.value:
            self._bind(node.target, self._stage(node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit_AugAssign(node)

    def visit_Expr(self, node: ast.Expr) -> None:
        """As `heads.append(...)` does, a method may keep its argument."""
        stage = self._stage(node.value)
        if isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
            self._bind(node.value.func.value, stage)

    def visit_Return(self, node: ast.Return) -> None:
        self.returns_result |= node.value is not None and self._stage(node.value) is Stage.RESULT

    def _bind(self, target: ast.expr, stage: Stage) -> None:
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and node.id != "self":
                self.stages[node.id] = max(stage, self.stages.get(node.id, Stage.NOTHING))

    def _stage(self, node: ast.AST) -> Stage:
        if isinstance(node, ast.Name):
            return self.stages.get(node.id, Stage.NOTHING)
        stage = max(map(self._stage, ast.iter_child_nodes(node)), default=Stage.NOTHING)
        callee = _last_name(node.func) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Call) and self._calls_attention(node, callee):
            stage = Stage.RESULT
        elif callee in SUMMARIES:
            stage = Stage.NOTHING
        elif stage is Stage.SCORES and callee in SOFTMAXES:
            stage = Stage.WEIGHTS
        elif callee in PRODUCTS or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)):
            stage = self._after_product(node, stage)
        self.computes |= stage is Stage.RESULT
        return stage

    def _after_product(self, node: ast.AST, stage: Stage) -> Stage:
        """A product with one of a module's own weights is a projection."""
        operands = node.args if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
        if any(map(_is_own_tensor, operands)):
            return stage
        if stage is Stage.SCORES and self.in_class and any(map(self._is_plain_scores, operands)):
            return Stage.RESULT  # its softmax is missing
        return Stage.RESULT if stage >= Stage.WEIGHTS else Stage.SCORES

    def _is_plain_scores(self, operand: ast.AST) -> bool:
        """Scores that a weight's transpose would not explain: a class reaches its weights through `self`."""
        return self._stage(operand) is Stage.SCORES and _last_name(operand) not in TRANSPOSITIONS

    def _calls_attention(self, call: ast.Call, callee: str) -> bool:
        """One of the file's own, or a library's, which takes queries, keys and values."""
        if callee in self.own:
            return callee in self.known
        of_an_argument = any(isinstance(node, ast.Name) and node.id in self.parameters for node in ast.walk(call.func))
        named = callee.islower() and says("attention", callee) and not says("helper", callee)
        return named and not of_an_argument and len(call.args) + len(call.keywords) >= 3


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_own_tensor(node: ast.AST) -> bool:
    """Such as `self.weight` or `self.proj.weight.T`, and not `self.proj(x)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(node, ast.Call) and _last_name(node.func) not in TRANSPOSITIONS:
            return False
        node = node.func if isinstance(node, ast.Call) else node.value
    return isinstance(node, ast.Name) and node.id == "self"
