"""Products of two activations, such as queries by keys, and which axis of each operand is which."""

from dataclasses import dataclass

from .graph import Node, Trace


def mixers(trace: Trace) -> list[Node]:
    """The products of two activations. Only these can mix positions by their content."""
    return [node for node in trace.nodes if node.product and all(parent.sources for parent in node.parents[-2:])]


@dataclass(frozen=True)
class Operand:
    """One of a product's two factors."""

    node: Node
    labels: str  # a letter for each axis, as in einsum
    summed: int  # the axis that is summed over, or -1
    own: int  # the last axis that this operand alone brings to the result: its positions. -1 if there is none
    lands: int  # where that axis lies in the result


@dataclass(frozen=True)
class Product:
    node: Node
    left: Operand
    right: Operand
    labels: str  # of the result

    @classmethod
    def of(cls, node: Node) -> "Product | None":
        """For one of the `mixers`, if it is a matmul or an einsum of two operands."""
        left, right = node.parents[-2:]
        ranks = [each.value.ndim for each in (left, right, node)]
        if node.name == "einsum" and len(node.parents) == 2 and isinstance(node.args[0], str):
            terms = _terms(node.args[0])
        elif node.does("matmul") and min(ranks) >= 2:
            terms = ["...ik", "...kj", "...ij"]
        else:
            return None
        first, second, out = map(_spelt_out, terms, ranks)
        return cls(node, _operand(left, first, second, out), _operand(right, second, first, out), out)

    def other(self, operand: Operand) -> Operand:
        return self.right if operand is self.left else self.left


def _terms(equation: str) -> list[str]:
    """Those of the operands and of the result, which by default has the letters that occur once."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in operands if letter.isalpha() and operands.count(letter) == 1)
        result = "".join(["..." if "..." in operands else "", *once])
    return [*operands.split(","), result]


def _spelt_out(term: str, rank: int) -> str:
    """With a digit for each axis that `...` stands for. Broadcasting aligns these to the right."""
    count = rank - len(term.replace("...", ""))
    return term.replace("...", "0123456789"[10 - count :])


def _operand(node: Node, labels: str, other: str, out: str) -> Operand:
    summed = max((axis for axis, label in enumerate(labels) if label not in out), default=-1)
    own = max((axis for axis, label in enumerate(labels) if label in out and label not in other), default=-1)
    return Operand(node, labels, summed, own, out.find(labels[own]) if own >= 0 else -1)
