"""Looking inside a Subject: what each module is given and returns when its parent calls it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.profile import Entry, Profile
from .convention import Convention
from .inputs import Inputs, Stream
from .layouts import Axes, Layout
from .nested import float_tensors, tensors_in
from .refusals import Refused
from .subject import Call, Lengths, Subject

Hook = Callable[..., Any]


@dataclass
class Visit:
    """One call of one module, with copies of its tensors."""

    path: str
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    given: list[Tensor]
    returned: list[Tensor]


@contextmanager
def hooked(modules: dict[str, nn.Module], enter: Hook | None = None, leave: Hook | None = None) -> Iterator[None]:
    """Call `enter(path, module, args, kwargs)` before each of these modules, and `leave(..., out)` after it."""
    with ExitStack() as stack:
        for path, module in modules.items():
            if enter:
                stack.enter_context(module.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
            if leave:
                stack.enter_context(module.register_forward_hook(partial(leave, path), with_kwargs=True))
        yield


@contextmanager
def visiting(modules: dict[str, nn.Module]) -> Iterator[list[Visit]]:
    """Record the calls of these modules, in the order in which they return."""
    visits: list[Visit] = []
    entered: list[list[Tensor]] = []

    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        entered.append(_float_copies([args, list(kwargs.values())]))

    def leave(path: str, module: nn.Module, args: Any, kwargs: Any, out: Any) -> None:
        visits.append(Visit(path, module, args, kwargs, entered.pop(), _float_copies(out)))

    with hooked(modules, enter, leave):
        yield visits


def _float_copies(value: Any) -> list[Tensor]:
    with torch._C.DisableTorchFunction():  # a trace that is being recorded must not see these operations
        tensors = [tensor.detach() for tensor in tensors_in(value)]
        real = [torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in tensors]
        return [tensor.clone() for tensor in real if tensor.is_floating_point()]


def hookable(subject: Subject) -> dict[str, nn.Module]:
    return {path: module for path, module in subject.modules.items() if not isinstance(module, torch.jit.ScriptModule)}


def visits(subject: Subject, inputs: Inputs) -> list[Visit]:
    with visiting(hookable(subject)) as seen:
        subject(inputs)
    return seen


def view(
    subject: Subject, visit: Visit, probe: Inputs, given: int | None = None, added: tuple[int, int] = (0, 0)
) -> Subject | None:
    """The subject with one part's output, or its n-th argument, in place of its own output.

    A part on the memory's side is read at its first position, which is never padding. None if the tensor has no
    time axis on the call `probe`, on which `visit` was recorded. The `added` tokens before and after the input's, such
    as a class token, are left out.
    """
    tensors = visit.returned[:1] if given is None else visit.given[given : given + 1]
    shape = tuple(tensors[0].shape) if tensors else ()
    own = Axes.within(shape, probe.batch, probe.length + sum(added))
    axes = own or Axes.within(shape, probe.batch, probe.length_of(probe.cross))
    if axes is None:
        return None

    @contextmanager
    def watch(call: Call) -> Iterator[None]:
        with visiting({visit.path: call.subject.modules[visit.path]}) as seen:
            yield
        if not seen:
            raise Refused(f"{visit.path} was not called")
        out = axes.read(seen[0].returned[0] if given is None else seen[0].given[given], call.inputs.batch)
        call.seen = out[:, added[0] : out.size(1) - added[1]] if own else out[:, :1].expand(-1, call.inputs.length, -1)

    profile = Profile({**subject.profile, "output": Entry("sequence", "probed")})
    return replace(subject.under(watch), profile=profile)


def standalone(
    parent: Subject, path: str, kind: str, function: Callable[[Tensor], Any], like: Tensor, features: int = -1
) -> Subject:
    """A part of one tensor argument as a Subject of its own, at the shape with which its parent called it.

    `features` is the axis of `like` that holds them.
    """
    like = like.movedim(features, -1)
    probe, shape = parent.probe, tuple(like.shape)
    options = [Axes.within(shape, probe.batch, length) for length in (probe.length, probe.memory)]
    batched = [axes for axes in options if axes and (axes.batch is not None or axes.merged)]
    # With no batch axis to be found, all leading axes count as the positions of one sample.
    axes, batch = (batched[0], probe.batch) if batched else (Axes(None, 0, merged=True), 1)
    _, length, width = axes.read(like, batch).shape

    def read(raw: Any, inputs: Inputs) -> Tensor | None:
        outs = float_tensors(raw)
        return axes.read(outs[0].movedim(features, -1), batch) if outs and outs[0].numel() == like.numel() else None

    return Subject(
        function,
        Convention(("x",), {"x": "x"}, _AsCalled("as called", axes, shape, features), read),
        Profile(kind=Entry(kind, "name"), output=Entry("sequence", "probed")),
        Stream(width=width),
        Case(batch, length),
        fixed={"batch": batch},
        lengths=Lengths(length, length),
        dtype=like.dtype,
        device=like.device,
        path=path,
    )


@dataclass(frozen=True)
class _AsCalled(Layout):
    inner: Axes
    shape: tuple[int, ...]  # with the features last
    features: int

    def encode(self, x: Tensor, canonical: str = "") -> Tensor:
        return self.inner.write(x, self.shape).movedim(-1, self.features)
