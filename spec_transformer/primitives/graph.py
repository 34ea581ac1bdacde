"""The graph of a recorded call: its tensors, the module calls around them, and the replay of any stretch of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..data.catalogue import read_table
from ..subject.modules import last_step, type_name
from ..subject.refusals import refusals

OPERATIONS: dict[str, frozenset[str]] = {
    group: frozenset(names) for group, names in read_table("operations.toml").items()
}
Values = Mapping["Node", Tensor]
Redo = Callable[[Values], Tensor]  # runs an operation again, with other values for some of its operands


@dataclass(eq=False)
class Node:
    """One tensor. Sets of nodes are bit masks over their indices, so that each node can keep all its ancestors."""

    index: int
    name: str  # of the operation; for a tensor that was there before, its path, if it has one
    value: Tensor
    parents: tuple["Node", ...] = ()
    redo: Redo | None = None  # None for a tensor that was there before
    args: tuple[Any, ...] = ()  # with nodes in place of tensors
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sources: frozenset[str] = frozenset()  # the inputs whose content reaches it: x, keys, values
    learned: bool = False  # a trainable weight is among its ancestors
    written: bool = False  # made in place, in its first operand
    module: str = ""  # the path of the module whose code made it
    where: tuple[str, int] | None = None  # file and line
    bit: int = field(init=False)  # the set that holds this node alone
    ancestors: int = field(init=False)  # with itself
    free: int = field(init=False)  # the ancestors that reach it through no product

    def __post_init__(self) -> None:
        self.bit = self.ancestors = self.free = 1 << self.index
        self.product = self.does("product") and len(self.parents) > 1
        for parent in self.parents:
            self.ancestors |= parent.ancestors
            self.learned |= parent.learned
            if self.value.dtype != torch.bool:  # a mask that is made from the tokens does not carry their content
                self.sources |= parent.sources
                self.free |= 0 if self.product else parent.free
        if self.name == "addmm":  # its first operand is only added
            self.free |= self.parents[0].free

    def does(self, *groups: str) -> bool:
        """Whether its operation is in one of these groups of operations.toml."""
        return any(self.name in OPERATIONS[group] for group in groups)

    def feeds(self, other: "Node") -> bool:
        """Whether it is `other` or one of its ancestors."""
        return bool(self.bit & other.ancestors)

    def passes_to(self, other: "Node") -> bool:
        """Whether it feeds `other` through no product, as a skip does, or a reshape."""
        return bool(self.bit & other.free)

    @property
    def shape(self) -> torch.Size:
        return self.value.shape

    @property
    def live(self) -> list["Node"]:
        """The operands that depend on the input."""
        return [parent for parent in self.parents if parent.sources]

    @property
    def constants(self) -> list["Node"]:
        """The operands that do not."""
        return [parent for parent in self.parents if not parent.sources]


def bits(nodes: Iterable[Node]) -> int:
    """The set of these nodes."""
    return sum(node.bit for node in set(nodes))


@dataclass(eq=False)
class Span:
    """One call of a module: the nodes made in it, and those that it was given and returned."""

    path: str
    module: nn.Module
    start: int
    given: list[Node]
    stop: int = 0
    returned: list[Node] = field(default_factory=list)

    def __contains__(self, node: Node) -> bool:
        return self.start <= node.index < self.stop

    @property
    def type_name(self) -> str:
        return type_name(self.module)

    @property
    def stacked(self) -> bool:
        """Whether the module is an entry of a list."""
        return last_step(self.path).isdigit()

    @property
    def keeps_shape(self) -> bool:
        return bool(self.given and self.returned) and self.given[0].shape == self.returned[0].shape


@dataclass(eq=False)
class Trace:
    nodes: list[Node] = field(default_factory=list)  # in the order in which they were made
    spans: list[Span] = field(default_factory=list)  # in the order in which they returned, so inner ones first
    returned: list[Node] = field(default_factory=list)
    opaque: bool = False  # whether code outside torch, such as a Triton kernel, computed some tensor
    stand_ins: set[Node] = field(default_factory=set)  # the operations that were recorded in place of such a kernel
    memo: dict[str, Any] = field(default_factory=dict)  # analyses that several readers share

    def among(self, chosen: int) -> list[Node]:
        """The nodes of a set."""
        return [self.nodes[index] for index, digit in enumerate(reversed(bin(chosen))) if digit == "1"]

    def within(self, span: Span) -> list[Node]:
        return self.nodes[span.start : span.stop]

    def between(self, start: Node, end: Node) -> list[Node]:
        """The nodes after `start` on its paths to `end`."""
        later = self.nodes[start.index + 1 : end.index + 1]
        return [node for node in later if start.feeds(node) and node.feeds(end)]

    def reaches_output(self, node: Node) -> bool:
        return any(node.feeds(out) for out in self.returned)

    def replay(self, target: Node, replaced: Values) -> Tensor:
        """What `target` would have been, had these nodes held other values."""
        values = {node: torch.empty_like(node.value).copy_(value) for node, value in replaced.items()}
        changed, first = bits(replaced), min(node.index for node in replaced)
        with refusals(), torch.no_grad():
            for node in self.nodes[first : target.index + 1]:
                if node.ancestors & changed and node.feeds(target) and node not in values and node.redo:
                    values[node] = node.redo(values)
        return values.get(target, target.value)


@dataclass(frozen=True)
class Replayed:
    """A stretch of a recorded call, as a function of the tensor that it starts from."""

    trace: Trace
    starts: tuple[Node, ...]
    end: Node

    def __call__(self, x: Tensor) -> Tensor:
        return self.trace.replay(self.end, dict.fromkeys(self.starts, x))
