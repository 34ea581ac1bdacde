"""numerics: rounding stays small, and strides do not matter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import compare, expect_same
from ..primitives.formula import expect_finite
from ..primitives.probing import trace_of
from ..primitives.tolerance import MULTIPLE, gap, largest, response
from ..primitives.violation import Inapplicable, Violation
from ..subject import Port, Refused, Subject
from .draws import dressed, noise, unmasked_or_ports
from .grad import DIFFERENTIABLE, gradients
from .needs import FUNCTION, PLAIN_FUNCTION, is_plain_function
from .oracle import oracle
from .registry import Need, check, require

HALVES = (torch.bfloat16, torch.float16)
NO_ORACLE = Need("", lambda subject: not is_plain_function(subject) and subject.dtype != torch.float64)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _rms(x: Tensor) -> float:
    return x.double().square().mean().sqrt().item()


@check("numerics.precision", PLAIN_FUNCTION)
def precision(subject: Subject, case: Case) -> None:
    """By root mean square, which is steadier than the maximum and so allows a smaller multiple."""
    inputs, _ = dressed(subject, case, None)
    expected, out = oracle(subject, inputs), subject(inputs)
    exact = expected(torch.float64)
    expect_finite(out, f"In {_name(subject.dtype)}", expected.rows)
    require(out.shape == exact.shape, "its output has the wrong shape")
    error = _rms(gap(out, exact)[expected.rows])
    plain = max(
        _rms(gap(expected(subject.dtype), exact)),
        torch.finfo(subject.dtype).eps * _rms(exact) * (1 + 3 * (expected.bias is not None)),
    )
    if error > MULTIPLE / 2 * plain:
        raise Violation(
            f"In {_name(subject.dtype)} its error is {error:.2g}, which is {error / plain:.3g} times that of plain code.",
            part="",
        )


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
        raise Inapplicable("it does not run in a wider dtype, so there is nothing to compare with") from None
    require(exact.isfinite().all(), "it does not run in a wider dtype, so there is nothing to compare with")

    def noise() -> float:
        angles = torch.finfo(torch.float32).eps * case.length * largest(exact)
        return max(angles, largest(response(subject, inputs)))

    compare(
        subject(inputs),
        exact,
        f"in {_name(subject.dtype)}, {{place}} differs from the {_name(wide.dtype)} result",
        subject.dtype,
        noise,
    )


@check(
    "numerics.precision",
    Need("", lambda subject: subject.dtype == torch.float32 and not is_plain_function(subject)),
    structural=True,
)
def stays_in_float32(subject: Subject, case: Case) -> None:
    """A wider copy would round to 16 bits at the same place, and so agree."""
    trace = trace_of(subject, case)
    for node in (
        node
        for node in trace.nodes
        if node.value.dtype in HALVES and node.parents and any(node.bit & out.ancestors for out in trace.returned)
    ):
        wide = node.parents[0].value
        if (
            wide.dtype == torch.float32
            and wide.shape == node.value.shape
            and (error := largest(gap(node.value, wide))) > MULTIPLE * torch.finfo(torch.float32).eps * largest(wide)
        ):
            raise Violation(
                f"In float32, a tensor is rounded by {error:.2g}.",
                f"It is cast to {_name(node.value.dtype)} on the way.",
                node.module,
                node.where,
            )


@check(
    "numerics.precision",
    over=lambda subject: [half for half in HALVES if subject.dtype == torch.float32] or [None],
    deep=True,
)
def precision_in_halves(subject: Subject, case: Case, dtype: torch.dtype | None) -> None:
    require(dtype, "it is checked in the dtype asked for")
    assert dtype is not None
    (precision if is_plain_function(subject) else precision_against_itself)(subject.cast(dtype), case)


@check("numerics.precision", PLAIN_FUNCTION, most=1, deep=True)
def scales_before_it_overflows(subject: Subject, case: Case) -> None:
    half = subject.cast(torch.float16)
    inputs = half.draw(replace(case, width=subject.fixed.get("width", 64)))
    size = (2 * torch.finfo(torch.float16).max / inputs.x.size(-1)) ** 0.5
    inputs = replace(inputs, x=inputs.x / 8 + size, keys=inputs.keys / 8 + size)  # type: ignore[operator]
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
    compared = 0
    for what, viewed in VIEWS.items():
        given, at = (
            (inputs.samples([0] * case.batch), rows[:1].expand_as(rows)) if "broadcast" in what else (inputs, rows)
        )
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


@check("numerics.layout", FUNCTION, DIFFERENTIABLE, most=2)
def layout_of_gradients(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    plain = gradients(subject, inputs, lambda out: noise(out, case).contiguous())
    strided = gradients(subject, inputs, lambda out: _reversed_strides(noise(out, case)))
    for name in inputs.tensors():
        if (got := strided[name]) is not None and (want := plain[name]) is not None:
            what = f"a transposed incoming gradient moved that of `{subject.convention.roles[name]}` at {{place}}"
            compare(
                got,
                want,
                what,
                subject.dtype,
                lambda: torch.finfo(subject.dtype).eps * case.width**0.5 * max(map(largest, plain.values())),
            )  # type: ignore[arg-type]
