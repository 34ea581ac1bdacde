"""How tensors lie in memory does not matter: neither their strides, nor what new memory happens to hold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..data.case import Case
from ..primitives.agreement import compare, expect_same
from ..primitives.draws import noise, usual_inputs
from ..primitives.formula import expect_finite
from ..primitives.gradients import gradients
from ..primitives.tolerance import floor
from ..primitives.violation import Unearned, because, require
from ..subject import Call, Inputs, Port, Refused, Subject
from .needs import DIFFERENTIABLE, FUNCTION, unmasked_or_first_port
from .registry import Need, check

View = Callable[[Tensor], Tensor]  # the same numbers, laid out otherwise
OF_FEATURES = Need(lambda subject: not subject.stream.tokens)


def _two_axes_swapped(t: Tensor) -> Tensor:
    axes = (-2, -3) if t.ndim > 2 else (-2, -1)
    return t.transpose(*axes).contiguous().transpose(*axes)


def _all_axes_reversed(t: Tensor) -> Tensor:
    axes = list(reversed(range(t.ndim)))
    return t.permute(axes).contiguous().permute(axes)


def _broadcast(t: Tensor) -> Tensor:
    first = t[:1].expand_as(t)
    return first if torch.equal(t, first) else t


VIEWS: dict[str, View] = {
    "swapping two axes in memory": _two_axes_swapped,
    "transposing the inputs in memory": _all_axes_reversed,
    "passing every other element of a larger tensor": lambda t: torch.stack([t, torch.ones_like(t)], -1)[..., 0],
    "passing a slice of a larger tensor": lambda t: torch.cat([torch.ones_like(t), t], -1)[..., t.size(-1) :],
}


@check("numerics.layout", over=unmasked_or_first_port, most=2)
def layout(subject: Subject, case: Case, port: Port | None) -> None:
    if subject.facts.get("copies_inputs"):
        raise Unearned("it is given contiguous copies of the inputs")
    inputs, rows = usual_inputs(subject, case, port)
    equal_samples = inputs.samples([0] * case.batch)
    compared = _expect_views_agree(subject, inputs, rows, VIEWS)
    compared += _expect_views_agree(subject, equal_samples, rows[:1], {"broadcasting one sample": _broadcast})
    require(compared, "it takes only contiguous inputs")


def _expect_views_agree(subject: Subject, inputs: Inputs, rows: Tensor, views: dict[str, View]) -> int:
    """Returns how many it accepts. A view that the target refuses is a limit."""
    plain, compared = subject(inputs), 0
    for what, view in views.items():
        call = subject.prepare(inputs)
        viewed = {id(t): view(t) for t in call.arguments.values() if isinstance(t, Tensor) and t.ndim > 1}
        require(viewed, "it takes no tensor")
        call.arguments = {name: viewed.get(id(value), value) for name, value in call.arguments.items()}
        with suppress(Refused):
            expect_same(subject, inputs, subject.make(call).out.clone(), plain, f"{what} moved {{place}}", rows)
            compared += 1
    return compared


@check("numerics.layout", OF_FEATURES, DIFFERENTIABLE, most=1, supplement=True)
def layout_of_gradients(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    plain = gradients(subject, inputs, lambda out: noise(out, case).contiguous())
    strided = gradients(subject, inputs, lambda out: _all_axes_reversed(noise(out, case)))

    def rounding() -> float:
        return case.width**0.5 * max(floor(grad, subject.precision) for grad in plain.values() if grad is not None)

    for name in inputs.tensors():
        if (got := strided.get(name)) is not None and (want := plain[name]) is not None:
            parameter = subject.convention.roles.get(name, name)
            what = f"a transposed incoming gradient moved that of `{parameter}` at {{place}}"
            compare(got, want, what, subject.precision, rounding)


@check("mode.deterministic", FUNCTION, supplement=True)
def writes_every_output(subject: Subject, case: Case) -> None:
    """Memory that is not written often still holds the right answer, from the call before."""
    inputs, rows = usual_inputs(subject, case, flag=True)
    poisoned = subject.under(_poisoned)(inputs)
    if not poisoned.isfinite().all():
        require(subject.under(lambda call: _Zeroed())(inputs).isfinite().all(), "its output is not finite")
    with because("Memory from torch.empty is returned or read before it is written.", part="", root=True):
        expect_finite(poisoned, "With new memory filled with NaN", rows)


@contextmanager
def _poisoned(call: Call) -> Iterator[None]:
    """In its deterministic mode torch fills new memory with NaN, for extensions too.

    The public switch would also import the compiler, which takes seconds.
    """
    was, warned = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was, warn_only=warned)


class _Zeroed(TorchFunctionMode):
    """The control: new memory holds zeros, so a NaN that remains was computed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        return out.zero_() if "empty" in getattr(func, "__name__", "") and isinstance(out, Tensor) else out
