"""Intervention: record every operation of a call as a graph, then replay a stretch of it with something replaced.

Fused attention is unfolded into plain operations as it is recorded, so one analysis serves every implementation.
A recorded call takes another code path than a plain one: verdicts about paths never rest on it.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..subject import Inputs, Subject
from ..subject.convention import float_tensors
from ..subject.modules import held, is_plumbing, join
from ..subject.parts import hookable
from ..subject.subject import Call, refusals
from .unfold import UNFOLDED

PRODUCTS = frozenset(
    [
        "linear",
        "matmul",
        "rmatmul",
        "mm",
        "bmm",
        "addmm",
        "einsum",
        "tensordot",
        "conv1d",
        "conv2d",
        "conv3d",
        "grouped_mm",
        "lstm",
        "gru",
    ]
)
_SHAPE_DONORS = frozenset(
    ["to", "type_as", "expand_as", "view_as", "reshape_as"]
)  # only the first operand's content counts
_NOT_USER_CODE = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "einops")


@dataclass(eq=False)
class Node:
    """One tensor. Sets of nodes are bit masks over their indices."""

    index: int
    name: str  # of the operation; for a tensor that was there before, its path, if it has one
    value: Tensor
    parents: tuple["Node", ...] = ()
    redo: Callable[[Mapping["Node", Tensor]], Tensor] | None = None
    args: tuple[Any, ...] = ()  # with nodes in place of tensors
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sources: frozenset[str] = frozenset()  # the inputs whose content reaches it: x, keys, values
    ancestors: int = 0  # with itself
    free: int = 0  # the ancestors that reach it through no matrix product
    learned: bool = False  # a trainable weight is among its ancestors
    written: bool = False  # made in place, in its first operand
    module: str = ""
    where: tuple[str, int] | None = None

    @property
    def bit(self) -> int:
        return 1 << self.index

    @property
    def product(self) -> bool:
        return self.name in PRODUCTS and len(self.parents) > 1

    @property
    def live(self) -> list["Node"]:
        """The operands that depend on the input."""
        return [parent for parent in self.parents if parent.sources]


@dataclass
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
    def keeps_shape(self) -> bool:
        return bool(self.given and self.returned) and self.given[0].value.shape == self.returned[0].value.shape


class Trace(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.spans: list[Span] = []
        self.returned: list[Node] = []
        self._known: dict[int, tuple[Tensor, Node, int]] = {}
        self._names: dict[int, str] = {}
        self._open: list[Span] = []

    def among(self, bits: int) -> list[Node]:
        return [self.nodes[i] for i, digit in enumerate(reversed(bin(bits))) if digit == "1"]

    def replay(self, target: Node, replaced: Mapping[Node, Tensor]) -> Tensor:
        """What `target` would have been, had these nodes held other values."""
        values = {node: torch.empty_like(node.value).copy_(value) for node, value in replaced.items()}
        changed = sum(node.bit for node in replaced)
        first = min(node.index for node in replaced)
        with refusals(), torch.no_grad():
            for node in self.nodes[first : target.index + 1]:
                if node.bit & target.ancestors and node.ancestors & changed and node not in values and node.redo:
                    values[node] = node.redo(values)
        return values.get(target, target.value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in UNFOLDED:
            with self:
                return UNFOLDED[func](*args, **kwargs)
        raw = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if raw == "__get__" else raw.strip("_")
        if raw == "__get__" and name not in ("T", "mT", "H", "mH", "data", "real", "imag"):
            return func(*args, **kwargs)
        held_args, held_kwargs = _map(args, Tensor, self._node), _map(kwargs, Tensor, self._node)
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version = _version(first)
        result = func(*args, **kwargs)
        wrote = first is not None and (_version(first) != version or raw == "__setitem__")
        outputs = [first] if wrote else result if isinstance(result, tuple | list) else [result]
        for position, out in enumerate(outputs):
            if isinstance(out, Tensor) and (wrote or out is not first):
                pick = position if isinstance(result, tuple | list) else None
                node = self._add(name, out, held_args, held_kwargs, _redo(func, held_args, held_kwargs, pick, wrote))
                node.written = wrote
                if wrote and out._base is not None and id(out._base) in self._known:
                    self._written_through(out, node)
        return result

    def _add(self, name: str, out: Tensor, args: Any, kwargs: Any, redo: Any) -> Node:
        parents: list[Node] = []
        _map((args, kwargs), Node, parents.append)
        if name.endswith("_like") or name.startswith("new_"):
            parents = []
        elif name in _SHAPE_DONORS:
            parents = parents[:1]
        node = Node(len(self.nodes), name, out.detach().clone(), tuple(parents), redo, args, kwargs)
        node.ancestors = node.free = node.bit
        for parent in parents:
            node.ancestors |= parent.ancestors
            node.learned |= parent.learned
            if out.dtype != torch.bool:
                node.sources |= parent.sources
                node.free |= 0 if node.product else parent.free
        if name == "addmm":
            node.free |= parents[0].free
        node.module = next((span.path for span in reversed(self._open) if not is_plumbing(span.module)), "")
        frame = sys._getframe(2)
        while frame.f_back and any(part in frame.f_code.co_filename for part in _NOT_USER_CODE):
            frame = frame.f_back
        node.where = frame.f_code.co_filename, frame.f_lineno
        self.nodes.append(node)
        self._known[id(out)] = out, node, _version(out)
        return node

    def _node(self, tensor: Tensor, source: str = "") -> Node:
        _, node, version = self._known.get(id(tensor), (None, None, 0))
        base = tensor._base
        if node and version != _version(tensor) and base is not None and id(base) in self._known:
            whole, window = self._known[id(base)][1], (tensor.shape, tensor.stride(), tensor.storage_offset())
            return self._add("view", tensor, (whole,), {}, lambda values: values[whole].as_strided(*window))
        if node is None:
            value = tensor if isinstance(tensor, nn.Parameter) else tensor.detach().clone()
            node = Node(
                len(self.nodes), self._names.get(id(tensor), ""), value, sources=frozenset([source] if source else [])
            )
            node.ancestors = node.free = node.bit
            node.learned = tensor.requires_grad and tensor.is_leaf
            self.nodes.append(node)
            self._known[id(tensor)] = tensor, node, _version(tensor)
        return node

    def _written_through(self, view: Tensor, written: Node) -> None:
        assert view._base is not None
        whole, window = self._known[id(view._base)][1], (view.shape, view.stride(), view.storage_offset())

        def redo(values: Mapping[Node, Tensor]) -> Tensor:
            return values.get(whole, whole.value).as_strided_scatter(values.get(written, written.value), *window)

        self._add("setitem", view._base, (whole, written), {}, redo)

    @contextmanager
    def recording(self, call: Call) -> Iterator[None]:
        def nodes(value: Any) -> list[Node]:
            with torch._C.DisableTorchFunction():
                return [self._node(tensor) for tensor in float_tensors(value)]

        def leave(module: nn.Module, args: Any, out: Any) -> None:
            span = self._open.pop()
            span.returned, span.stop = nodes(out), len(self.nodes)
            self.spans.append(span)

        for role in ("x", "keys", "values"):
            if isinstance(tensor := call.arguments.get(call.subject.convention.roles.get(role, "")), Tensor):
                self._node(tensor, role)
        with ExitStack() as stack:
            for path, module in hookable(call.subject).items():
                self._names |= {id(t): join(path, name) for name, t in held(module).items() if id(t) not in self._names}

                def enter(module: nn.Module, args: Any, kwargs: Any, path: str = path) -> None:
                    given = nodes([args, list(kwargs.values())])
                    self._open.append(Span(path, module, len(self.nodes), given))

                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))
            with self:
                yield
        self.returned = nodes(call.raw)


@dataclass(frozen=True)
class Replayed:
    """A stretch of a recorded call, as a function of the tensor that it starts from."""

    trace: Trace
    starts: tuple[Node, ...]
    end: Node

    def __call__(self, x: Tensor) -> Tensor:
        return self.trace.replay(self.end, dict.fromkeys(self.starts, x))


def record(subject: Subject, inputs: Inputs) -> Trace:
    trace = Trace()
    subject.under(trace.recording).run(inputs)
    return trace


def _version(tensor: Tensor | None) -> int:
    return 0 if tensor is None or tensor.is_inference() else tensor._version


def _map(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([_map(item, kind, change) for item in value])
    return {key: _map(item, kind, change) for key, item in value.items()} if type(value) is dict else value


def _redo(
    func: Any, args: Any, kwargs: Any, pick: int | None, wrote: bool
) -> Callable[[Mapping[Node, Tensor]], Tensor]:
    def redo(values: Mapping[Node, Tensor]) -> Tensor:
        given, named = _map((list(args), kwargs), Node, lambda node: values.get(node, node.value))
        if wrote:
            given[0] = given[0].clone()
        result = func(*given, **named)
        return given[0] if wrote else result if pick is None else result[pick]

    return redo
