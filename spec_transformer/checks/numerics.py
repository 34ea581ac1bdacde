"""numerics: rounding stays small, strides do not matter, and every output is written."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..data.case import Case
from ..primitives.agreement import compare, expect_same
from ..primitives.formula import expect_finite
from ..primitives.probing import trace_of
from ..primitives.tolerance import MULTIPLE, floor, gap, largest, response
from ..primitives.violation import Inapplicable, Violation
from ..subject import Port, Refused, Subject
from ..subject.subject import Call
from .draws import dressed, noise, unmasked_or_ports
from .grad import DIFFERENTIABLE, gradients
from .needs import FUNCTION, PLAIN_FUNCTION, is_plain_function
from .oracle import oracle
from .registry import Need, check, require

HALVES = (torch.bfloat16, torch.float16)
NO_ORACLE = Need("", lambda subject: not is_plain_function(subject) and subject.dtype != torch.float64)
IN_FLOAT32 = Need("", lambda subject: subject.dtype == torch.float32)
NO_WIDER = "it does not run in a wider dtype, so there is nothing to compare with"
RECOVERED_BIAS = 4  # a bias that was read off the target's own weights brings their rounding with it


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _rms(x: Tensor) -> float:
    return x.double().square().mean().sqrt().item()


@check("numerics.precision", IN_FLOAT32, structural=True)
def stays_in_float32(subject: Subject, case: Case) -> None:
    """A wider copy would round to 16 bits at the same place, and so agree."""
    trace = trace_of(subject, case)
    used = (node for node in trace.nodes if any(node.bit & out.ancestors for out in trace.returned))
    for node in (node for node in used if node.value.dtype in HALVES and node.parents):
        wide = node.parents[0].value
        cast = wide.dtype == torch.float32 and wide.shape == node.value.shape
        if cast and (error := largest(gap(node.value, wide))) > MULTIPLE * floor(wide, torch.float32):
            cause = f"It is cast to {_name(node.value.dtype)} on the way."
            raise Violation(
                f"In float32, a tensor is rounded by {error:.2g}.", cause, node.module, node.where, root=True
            )


@check("numerics.precision", PLAIN_FUNCTION)
def precision(subject: Subject, case: Case) -> None:
    """By root mean square, which is steadier than the maximum and so allows a smaller multiple.

    In float32 an error that only the causal flag brings is the mask's, and attention.matches-reference reports it.
    """
    inputs, _ = dressed(subject, case, None, flag=subject.dtype.itemsize < 4)
    expected, out = oracle(subject, inputs), subject(inputs)
    exact, name = expected(torch.float64), _name(subject.dtype)
    require(out.shape == exact.shape, "its output has the wrong shape")
    expect_finite(out, f"In {name}", expected.rows)
    error = _rms(gap(out, exact)[expected.rows])
    rounding = torch.finfo(subject.dtype).eps * _rms(exact) * (1 if expected.bias is None else RECOVERED_BIAS)
    plain = max(_rms(gap(expected(subject.dtype), exact)), rounding)
    if error > MULTIPLE / 2 * plain:
        seen = f"In {name} its error is {error:.2g}, which is {error / plain:.3g} times that of plain code."
        raise Violation(seen, part="")


@check("numerics.precision", NO_ORACLE, most=2)
def precision_against_itself(subject: Subject, case: Case) -> None:
    """Against a wider copy with the same weights, within the target's response to one-ulp noise."""
    wide = subject.cast(torch.float64 if subject.dtype == torch.float32 else torch.float32)
    for module in wide.modules.values():
        if isinstance(module, torch.nn.RMSNorm) and module.eps is None:  # its default follows the dtype
            module.eps = torch.finfo(torch.float32).eps
    inputs = subject.draw(case)
    try:
        exact = wide(inputs.map(wide.place))
    except Refused:
        raise Inapplicable(NO_WIDER) from None
    require(exact.isfinite().all(), NO_WIDER)

    def rounding() -> float:
        angles = floor(exact, torch.float32) * case.length
        return max(angles, largest(response(subject, inputs)))

    what = f"in {_name(subject.dtype)}, {{place}} differs from the {_name(wide.dtype)} result"
    compare(subject(inputs), exact, what, subject.dtype, rounding)


@check(
    "numerics.precision",
    Need("it is checked in the dtype asked for", lambda subject: subject.dtype == torch.float32),
    over=lambda subject: HALVES,
    deep=True,
)
def precision_in_halves(subject: Subject, case: Case, dtype: torch.dtype) -> None:
    (precision if is_plain_function(subject) else precision_against_itself)(subject.cast(dtype), case)


@check("numerics.precision", PLAIN_FUNCTION, most=1, deep=True)
def scales_before_it_overflows(subject: Subject, case: Case) -> None:
    half = subject.cast(torch.float16)
    inputs = half.draw(half.fit(replace(case, width=64)))
    size = (2 * torch.finfo(torch.float16).max / inputs.x.size(-1)) ** 0.5
    inputs = replace(inputs.map(lambda t: t / 8 + size), values=inputs.values)
    require(oracle(half, inputs)(torch.float16).isfinite().all(), "plain code overflows too")
    try:
        expect_finite(half(inputs), "In float16, with q.k above 65504 and the scaled scores well below it")
    except Violation as violation:
        violation.cause = "q.k overflows before it is scaled. Scale the queries first."
        raise


def _reversed_strides(t: Tensor) -> Tensor:
    axes = list(range(t.ndim))[::-1]
    return t.permute(axes).contiguous().permute(axes)


VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "swapping two axes in memory": lambda t: t.transpose(-2, -3 % t.ndim).contiguous().transpose(-2, -3 % t.ndim),
    "transposing the inputs in memory": _reversed_strides,
    "passing every other element of a larger tensor": lambda t: torch.stack([t, torch.ones_like(t)], -1)[..., 0],
    "passing a slice of a larger tensor": lambda t: torch.cat([torch.ones_like(t), t], -1)[..., t.size(-1) :],
    "broadcasting one sample": lambda t: t[:1].expand_as(t) if torch.equal(t, t[:1].expand_as(t)) else t,
}


@check("numerics.layout", over=lambda subject: unmasked_or_ports(subject)[:2], most=2)
def layout(subject: Subject, case: Case, port: Port | None) -> None:
    """A view that the target refuses is a limit."""
    inputs, rows = dressed(subject, case, port)
    alike = inputs.samples([0] * case.batch), rows[:1].expand_as(rows)
    compared = 0
    for what, viewed in VIEWS.items():
        given, at = alike if "broadcast" in what else (inputs, rows)
        call = subject.prepare(given)
        views = {id(t): viewed(t) for t in call.arguments.values() if isinstance(t, Tensor) and t.ndim > 1}
        require(views, "it takes no tensor")
        call.arguments = {name: views.get(id(value), value) for name, value in call.arguments.items()}
        try:
            out = subject.make(call).out.clone()
        except Refused:
            continue
        plain = subject(given) if given is not inputs else subject.once(("plain", case, port), partial(subject, inputs))
        expect_same(subject, given, out, plain, f"{what} moved {{place}}", at)
        compared += 1
    require(compared, "it takes only contiguous inputs")


@check("numerics.layout", Need("", lambda subject: not subject.stream.tokens), DIFFERENTIABLE, most=1)
def layout_of_gradients(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    plain = gradients(subject, inputs, lambda out: noise(out, case).contiguous())
    strided = gradients(subject, inputs, lambda out: _reversed_strides(noise(out, case)))

    def rounding() -> float:
        return case.width**0.5 * max(floor(grad, subject.dtype) for grad in plain.values() if grad is not None)

    for name in inputs.tensors():
        if (got := strided.get(name)) is not None and (want := plain[name]) is not None:
            parameter = subject.convention.roles.get(name, name)
            what = f"a transposed incoming gradient moved that of `{parameter}` at {{place}}"
            compare(got, want, what, subject.dtype, rounding)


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


@check("mode.deterministic", FUNCTION)
def writes_every_output(subject: Subject, case: Case) -> None:
    """Memory that is not written often still holds the right answer, from the call before."""
    inputs, rows = dressed(subject, case, None, flag=True)
    try:
        expect_finite(subject.under(_poisoned)(inputs), "With new memory filled with NaN", rows)
    except Violation as violation:
        require(subject.under(lambda call: _Zeroed())(inputs).isfinite().all(), "its output is not finite")
        violation.cause = "Memory from torch.empty is returned or read before it is written."
        violation.part, violation.root = "", True
        raise
