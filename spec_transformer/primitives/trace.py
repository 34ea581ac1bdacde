"""Intervention: record every operation of a call as a graph, so that any stretch can be replayed with other numbers.

Fused attention is unfolded into plain operations as it is recorded, so one analysis serves every implementation. So is
a kernel outside torch, where plain attention gives its result.
A recorded call takes another code path than a plain one: verdicts about paths never rest on it.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode

from ..subject import Call, Inputs, Subject
from ..subject.inputs import SEQUENCES
from ..subject.modules import held, is_plumbing, join
from ..subject.nested import float_tensors
from ..subject.parts import hookable, hooked
from .graph import OPERATIONS, Node, Redo, Span, Trace, Values
from .stand_in import fit_attention
from .unfold import UNFOLDED, pairwise_einsum, summed_product

_NOT_USER_CODE = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "einops")


def record(subject: Subject, inputs: Inputs, seed: int = 0) -> Trace:
    recorder = Recorder()
    subject.under(recorder.recording).run(inputs, seed)
    return recorder.trace


class _Seen(NamedTuple):
    tensor: Tensor  # held so that its id is not used again
    node: Node
    version: int  # torch counts the writes to a tensor and to all that shares its memory


class Recorder(TorchFunctionMode):
    """Fills `trace` during a call that is made under `recording`."""

    def __init__(self) -> None:
        super().__init__()
        self.trace = Trace()
        self._seen: dict[int, _Seen] = {}  # by the tensor's id
        self._paths: dict[int, str] = {}  # of the modules' tensors, by id; an argument's is empty
        self._open: list[Span] = []
        self._subject: Subject | None = None

    @contextmanager
    def recording(self, call: Call) -> Iterator[None]:
        self._subject = call.subject
        self._paths = dict.fromkeys(map(id, float_tensors(call.arguments)), "")
        for role in SEQUENCES:
            if isinstance(tensor := call.arguments.get(call.subject.convention.roles.get(role, "")), Tensor):
                self._node(tensor, role)
        modules = hookable(call.subject)
        for path, module in modules.items():
            for name, tensor in held(module).items():
                self._paths.setdefault(id(tensor), join(path, name))
        with hooked(modules, self._enter, self._leave), self:
            yield
        self.trace.returned = self._nodes(call.raw)

    def _enter(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = self._nodes([args, list(kwargs.values())])
        self._open.append(Span(path, module, len(self.trace.nodes), given))

    def _leave(self, path: str, module: nn.Module, args: Any, kwargs: Any, out: Any) -> None:
        span = self._open.pop()
        span.returned = self._nodes(out)
        span.stop = len(self.trace.nodes)
        self.trace.spans.append(span)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in UNFOLDED:
            with self:
                return UNFOLDED[func](*args, **kwargs)
        name = _operation(func)
        if name is None:
            return func(*args, **kwargs)
        if name == "einsum" and len(args) > 3 and isinstance(args[0], str) and "." not in args[0] and "->" in args[0]:
            with self:
                return pairwise_einsum(*args)
        if name == "sum" and (factors := self._factors(args[0] if args else None)):
            with self:
                product = summed_product(factors[0], factors[1], *args[1:], **kwargs)
            if product is not None:
                return product
        operands = _map(args, Tensor, self._node), _map(kwargs, Tensor, self._node)
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version = _version(first)
        result = func(*args, **kwargs)
        if first is not None and (_version(first) != version or name == "setitem" or _writes(func, first)):
            node = self._add(name, first, _redo_in_place(func, *operands), *operands)
            node.written = True
            self._write_through(first, node)
            return result
        several = isinstance(result, tuple | list)
        custom = isinstance(func, OpOverload | OpOverloadPacket) and not str(func).startswith("aten.")
        self.trace.opaque |= custom
        for index, out in enumerate(result if several else [result]):
            if isinstance(out, Tensor) and out is not first and not (custom and self._add_stand_in(out)):
                self._add(name, out, _redo(func, *operands, index if several else None), *operands)
        return result

    def _factors(self, tensor: Tensor | None) -> list[Tensor]:
        """The two activations that were multiplied to give this tensor, if it was made so."""
        seen = self._seen.get(id(tensor))
        if seen is None or not seen.node.does("multiplication") or len(seen.node.live) != 2:
            return []
        return list(map(self._operand, seen.node.live))

    def _operand(self, node: Node) -> Tensor:
        """A tensor for this node. The target may have dropped its own, so the recorded one is used."""
        self._seen[id(node.value)] = _Seen(node.value, node, _version(node.value))
        return node.value

    def _came_from_a_kernel(self, tensor: Tensor, seen: _Seen | None) -> bool:
        """Whether the tensor may be the work of code outside torch: it is new, or new memory that torch never wrote."""
        if not tensor.is_floating_point() or tensor.is_nested:
            return False
        if seen is None:
            unknown = id(tensor) not in self._paths
            self.trace.opaque |= unknown
            return unknown
        if not seen.node.does("allocation") or seen.version != _version(tensor):
            return False
        written = not torch.equal(tensor.nan_to_num(), seen.node.value.nan_to_num())
        self.trace.opaque |= written or "empty" in seen.node.name
        return written or "empty" in seen.node.name  # which often holds the same kernel's last result already

    def _add_stand_in(self, result: Tensor) -> bool:
        """Record plain attention as the origin of a kernel's result, if that explains it. Returns whether it does."""
        assert self._subject is not None
        attention = fit_attention(result, self.trace, self._subject)
        if attention is None:
            return False
        first = len(self.trace.nodes)
        operands = map(self._operand, attention.operands)
        attention.compute(lambda func, *args: self.__torch_function__(func, (), args), *operands)
        self.trace.stand_ins.update(self.trace.nodes[first:])
        self._seen[id(result)] = _Seen(result, self.trace.nodes[-1], _version(result))
        return True

    def _add(self, name: str, out: Tensor, redo: Redo, args: Any, kwargs: Any) -> Node:
        """The node for an operation's result."""
        parents: list[Node] = []
        if not (name.endswith("_like") or name.startswith("new_")):
            _map((args, kwargs), Node, parents.append)
        if name in OPERATIONS["imitation"]:
            del parents[1:]
        node = Node(len(self.trace.nodes), name, out.detach().clone(), tuple(parents), redo, args, kwargs)
        node.module = next((span.path for span in reversed(self._open) if not is_plumbing(span.module)), "")
        node.where = _users_line()
        return self._keep(out, node)

    def _keep(self, tensor: Tensor, node: Node) -> Node:
        self.trace.nodes.append(node)
        self._seen[id(tensor)] = _Seen(tensor, node, _version(tensor))
        return node

    def _node(self, tensor: Tensor, source: str = "") -> Node:
        """The node for an operand. One that was not seen before is a weight, a table or an input."""
        seen = self._seen.get(id(tensor))
        if self._came_from_a_kernel(tensor, seen) and self._add_stand_in(tensor):
            return self._seen[id(tensor)].node
        if seen is None:
            value = tensor if isinstance(tensor, nn.Parameter) else tensor.detach().clone()
            node = Node(len(self.trace.nodes), self._paths.get(id(tensor), ""), value)
            node.sources = frozenset([source] if source else [])
            node.learned = tensor.requires_grad and tensor.is_leaf
            return self._keep(tensor, node)
        base = self._base(tensor) if seen.version != _version(tensor) else None
        if base is None:
            return seen.node
        window = _window(tensor)  # it is a view, and its base was written to since
        return self._add("view", tensor, lambda values: values[base].as_strided(*window), (base,), {})

    def _nodes(self, value: Any) -> list[Node]:
        with torch._C.DisableTorchFunction():
            return [self._node(tensor) for tensor in float_tensors(value)]

    def _base(self, view: Tensor) -> Node | None:
        seen = self._seen.get(id(view._base)) if view._base is not None else None
        return seen.node if seen else None

    def _write_through(self, view: Tensor, written: Node) -> None:
        """A write to a view changes its base too."""
        base, window = self._base(view), _window(view)
        if base is None or view._base is None:
            return

        def redo(values: Values) -> Tensor:
            return values.get(base, base.value).as_strided_scatter(values.get(written, written.value), *window)

        self._add("setitem", view._base, redo, (base, written), {})


def _operation(func: Any) -> str | None:
    """Its name, or None for the reading of an attribute such as `shape`."""
    name = getattr(func, "__name__", "")
    if name != "__get__":
        return name.strip("_").removeprefix("linalg_").removeprefix("special_")
    attribute = getattr(func.__self__, "__name__", "")
    return attribute if attribute in OPERATIONS["property"] else None


def _writes(func: Any, first: Tensor) -> bool:
    """Whether an operation such as `add_` or `+=` changes a tensor from inference mode, which counts no writes."""
    name = getattr(func, "__name__", "")
    return first.is_inference() and bool(re.fullmatch(r"[a-z]\w*[^_]_|__i(add|sub|mul|div|truediv)__", name))


def _users_line() -> tuple[str, int]:
    frame = sys._getframe(3)
    while frame.f_back and any(part in frame.f_code.co_filename for part in _NOT_USER_CODE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _version(tensor: Tensor | None) -> int:
    return 0 if tensor is None or tensor.is_inference() else tensor._version


def _window(view: Tensor) -> tuple[Any, ...]:
    """Where a view lies in its base, as `as_strided` takes it."""
    return view.shape, view.stride(), view.storage_offset()


def _map(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """As torch's `tree_map_only`, which would double the time of a recording."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)([_map(item, kind, change) for item in value])
    return {key: _map(item, kind, change) for key, item in value.items()} if type(value) is dict else value


def _operands(args: Any, kwargs: Any, values: Values) -> tuple[list[Any], dict[str, Any]]:
    return _map((list(args), kwargs), Node, lambda node: values.get(node, node.value))


def _redo(func: Any, args: Any, kwargs: Any, index: int | None) -> Redo:
    def redo(values: Values) -> Tensor:
        given, named = _operands(args, kwargs, values)
        result = func(*given, **named)
        return result if index is None else result[index]

    return redo


def _redo_in_place(func: Any, args: Any, kwargs: Any) -> Redo:
    def redo(values: Values) -> Tensor:
        (first, *rest), named = _operands(args, kwargs, values)
        copy = first.clone()
        func(copy, *rest, **named)
        return copy

    return redo
