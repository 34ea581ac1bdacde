"""numerics.precision: rounding errors stay near those of plain code."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import compare
from ..primitives.draws import usual_inputs
from ..primitives.formula import expect_finite
from ..primitives.oracle import is_plain_function, oracle
from ..primitives.probing import fullest_trace, trace_of
from ..primitives.tolerance import MULTIPLE, floor, gap, largest, response, widened
from ..primitives.violation import Inapplicable, Unearned, Violation, because, require
from ..subject import Refused, Subject
from ..subject.modules import dtype_name
from .needs import PLAIN_FUNCTION
from .registry import Need, check

HALVES = (torch.bfloat16, torch.float16)
NO_WIDER = "it does not run in a wider dtype, so there is nothing to compare with"
AUTOCAST = "it chooses its own precision, with autocast"
RECOVERED_BIAS = 4  # a bias that was read off the target's own weights brings their rounding with it
IN_FLOAT32 = Need(lambda subject: subject.dtype == torch.float32)
IN_TF32 = Need(lambda subject: subject.tf32)
NO_ORACLE = Need(lambda subject: not is_plain_function(subject))
BELOW_FLOAT64 = Need(lambda subject: subject.dtype != torch.float64, NO_WIDER)


@check("numerics.precision", IN_FLOAT32, structural=True, supplement=True)
def stays_in_float32(subject: Subject, case: Case) -> None:
    """A wider copy would round to 16 bits at the same place, and so agree."""
    trace = trace_of(subject, case)
    require(not _autocasts(subject), AUTOCAST)
    for node in trace.nodes:
        if node.value.dtype not in HALVES or not node.parents or not trace.reaches_output(node):
            continue
        wide = node.parents[0].value
        cast = wide.dtype == torch.float32 and wide.shape == node.shape
        if cast and (error := largest(gap(node.value, wide))) > MULTIPLE * floor(wide, torch.float32):
            seen = f"In float32, a tensor is rounded by {error:.2g}."
            cause = f"It is cast to {dtype_name(node.value.dtype)} on the way."
            raise Violation(seen, cause, node.module, node.where, root=True)


@check("numerics.precision", PLAIN_FUNCTION)
def precision(subject: Subject, case: Case) -> None:
    """By root mean square, which is steadier than the maximum and so allows a smaller multiple.

    In float32 an error that only the causal flag brings is the mask's, and attention.matches-reference reports it.
    """
    inputs, _ = usual_inputs(subject, case, flag=subject.half)
    expected, out = oracle(subject, inputs), subject(inputs)
    exact, name = expected(torch.float64), "TF32" if subject.tf32 else dtype_name(subject.dtype)
    require(out.shape == exact.shape, "its output has the wrong shape")
    expect_finite(out, f"In {name}", expected.rows)
    error = _rms(gap(out, exact)[expected.rows])
    rounding = torch.finfo(subject.precision).eps * _rms(exact) * (1 if expected.bias is None else RECOVERED_BIAS)
    plain = max(_rms(gap(expected(subject.precision), exact)), rounding)
    if error > MULTIPLE / 2 * plain:
        seen = f"In {name} its error is {error:.2g}, which is {error / plain:.3g} times that of plain code."
        raise Violation(seen, part="")


@check("numerics.precision", PLAIN_FUNCTION, IN_TF32, most=1, supplement=True)
def is_no_coarser_than_tf32(subject: Subject, case: Case) -> None:
    """TF32 has the digits of float16 and the range of float32. Neither 16-bit dtype has both."""
    inputs = subject.draw(case)

    def with_values(value: float) -> Tensor:
        return subject(replace(inputs, values=torch.full_like(inputs.tensors()["values"], value)))

    step, ones = torch.finfo(torch.float16).eps, with_values(1.0)
    if gap(with_values(1 + step), ones).max() < step / 2:
        seen = "In float32, values of 1 + 2^-10 give the output of values of 1."
        raise Violation(seen, "The values are rounded to fewer bits than TF32 has, as by a cast to bfloat16.", part="")
    with because("The values are cast to float16, which ends at 65504.", part=""):
        expect_finite(with_values(2.0**20), "In float32, with values of 2^20", ones.isfinite())


def _rms(x: Tensor) -> float:
    return widened(x).square().mean().sqrt().item()


@check("numerics.precision", NO_ORACLE, BELOW_FLOAT64, most=2)
def precision_against_itself(subject: Subject, case: Case) -> None:
    """Against a wider copy with the same weights, within the target's response to one-ulp noise."""
    require(not _autocasts(subject), AUTOCAST)
    wide, inputs = _wider(subject), subject.draw(case)
    try:
        exact = wide(inputs.map(wide.place))
    except Refused:
        raise Inapplicable(NO_WIDER) from None
    require(exact.isfinite().all(), NO_WIDER)

    def rounding() -> float:
        of_angles = floor(exact, torch.float32) * case.length
        return max(of_angles, largest(response(subject, inputs)))

    what = f"in {dtype_name(subject.dtype)}, {{place}} differs from the {dtype_name(wide.dtype)} result"
    out = subject(inputs)
    if torch.equal(widened(out), widened(exact)):
        raise Unearned(f"a {dtype_name(wide.dtype)} copy gives the same bits, so it does not compute in that dtype")
    compare(out, exact, what, subject.precision, rounding)


def _autocasts(subject: Subject) -> bool:
    """Whether some product of float32 operands gives 16 bits."""
    trace = None if subject.dtype in HALVES else fullest_trace(subject)
    products = [node for node in trace.nodes if node.product and node.value.dtype in HALVES] if trace else []
    return any(operand.value.dtype == torch.float32 for node in products for operand in node.parents)


def _wider(subject: Subject) -> Subject:
    wide = subject.cast(torch.float32) if subject.dtype in HALVES else _in_float64(subject)
    for module in wide.modules.values():
        if isinstance(module, torch.nn.RMSNorm) and module.eps is None:  # its default follows the dtype
            module.eps = torch.finfo(torch.float32).eps
    return wide


def _in_float64(subject: Subject) -> Subject:
    """A float64 copy, on the CPU if the device has no such dtype."""
    try:
        torch.ones(1, device=subject.device).double()
    except TypeError:
        subject = replace(subject, device=torch.device("cpu"))
    return subject.cast(torch.float64)


@check("numerics.precision", IN_FLOAT32, over=lambda subject: HALVES, deep=True)
def precision_in_halves(subject: Subject, case: Case, dtype: torch.dtype) -> None:
    test = precision if is_plain_function(subject) else precision_against_itself
    test(subject.cast(dtype), case)


@check("numerics.precision", PLAIN_FUNCTION, most=1, deep=True, supplement=True)
def scales_before_it_overflows(subject: Subject, case: Case) -> None:
    half = subject.cast(torch.float16)
    inputs = half.draw(half.fit(replace(case, width=64)))
    size = (2 * torch.finfo(torch.float16).max / inputs.x.size(-1)) ** 0.5
    inputs = replace(inputs.map(lambda t: t / 8 + size), values=inputs.values)
    require(oracle(half, inputs)(torch.float16).isfinite().all(), "plain code overflows too")
    with because("q.k overflows before it is scaled. Scale the queries first."):
        expect_finite(half(inputs), "In float16, with q.k above 65504 and the scaled scores well below it")
