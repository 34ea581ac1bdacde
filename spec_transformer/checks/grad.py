"""grad.matches-numeric: training sees the function that is computed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..primitives.agreement import only
from ..primitives.draws import noise, usual_inputs
from ..primitives.formula import expect_formula
from ..primitives.gradients import Direction, gradients, output_along
from ..primitives.oracle import Oracle, oracle
from ..primitives.probing import precise
from ..primitives.tolerance import MULTIPLE, widened
from ..primitives.violation import Violation, noting, require
from ..subject import Inputs, Port, Subject
from ..subject.modules import weights
from .needs import DIFFERENTIABLE, PLAIN_FUNCTION, unmasked_or_first_port, unmasked_or_ports
from .registry import Need, check

STEPS = (2**-7, 2**-9, 2**-11, 2**-5)  # the last two are tried only before a failure is reported
WIDE = Need(lambda subject: not precise(subject).half, "16 bits are too few for finite differences")
HALF = Need(lambda subject: subject.half)


@check("grad.matches-numeric", DIFFERENTIABLE, WIDE, over=unmasked_or_first_port, most=2)
def matches_numeric(subject: Subject, case: Case, port: Port | None) -> None:
    """Along a random change of each input and of the weights, autograd gives the slope that is measured."""
    subject = precise(subject)
    inputs, rows = usual_inputs(subject, case, port, flag=True)
    out = subject(inputs)
    require(out.isfinite().all(), "its output is not finite")
    upstream = only(noise(out, case, 4), rows)
    grads = {name: grad for name, grad in gradients(subject, inputs, lambda out: upstream).items() if grad is not None}
    if broken := [name for name, grad in grads.items() if not grad.isfinite().all()]:
        raise Violation(f"The gradient of `{broken[0]}` is not finite, though the output is.", part="")
    rounding = torch.finfo(subject.dtype).eps * float((out * upstream).norm()) / STEPS[1]
    decided = False
    for what, direction in _directions(subject, inputs, case).items():
        slope = sum(float((widened(grads[name]) * direction[name].cpu()).sum()) for name in direction if name in grads)
        with noting(context=inputs):
            decided |= _expect_slope(partial(output_along, subject, inputs, direction), upstream, slope, rounding, what)
    require(decided, "its output jumps too much for finite differences")


def _expect_slope(out_at: Callable[[float], Tensor], upstream: Tensor, due: float, rounding: float, what: str) -> bool:
    """The error of a finite difference is how far the steps disagree. Returns whether that was small enough to tell."""
    slopes: list[float] = []
    for step in STEPS:
        terms = (out_at(step) - out_at(-step)) / (2 * step) * upstream.cpu()
        slopes.append(float(terms.sum()))
        allowed = MULTIPLE * ((max(slopes) - min(slopes)) / 2 + rounding)
        if len(slopes) > 1 and min(abs(slope - due) for slope in slopes) <= allowed:
            return allowed < float(terms.norm()) / 2
    found = f"autograd gives the slope {due:.4g} and finite differences give {slopes[1]:.4g}"
    raise Violation(f"Along a random change of {what}, {found}.")


def _directions(subject: Subject, inputs: Inputs, case: Case) -> dict[str, Direction]:
    """One random direction for each float input, and one for all weights together, by description."""
    floats = {name: t for name, t in inputs.tensors().items() if t.is_floating_point()}
    found = {
        f"`{subject.convention.roles.get(name, name)}`": {name: noise(tensor, case, purpose)}
        for purpose, (name, tensor) in enumerate(floats.items(), start=5)
    }
    tables = [module for module in subject.modules.values() if isinstance(module, nn.Embedding)]
    padding_rows = {id(table.weight): table.padding_idx for table in tables if table.padding_idx is not None}
    for purpose, (name, weight) in enumerate(weights(subject.obj).items(), start=9):
        if weight.requires_grad:
            along = noise(weight, case, purpose) * weight.detach().square().mean().sqrt() / 2
            if id(weight) in padding_rows:  # torch gives these no gradient
                along[padding_rows[id(weight)]] = 0
            found.setdefault("the weights", {})[name] = along
    return found


@check("grad.matches-numeric", DIFFERENTIABLE, PLAIN_FUNCTION, HALF, over=unmasked_or_ports)
def matches_reference_gradient(subject: Subject, case: Case, port: Port | None) -> None:
    """In 16 bits the float64 reference stands in for finite differences."""
    inputs, _ = usual_inputs(subject, case, port, flag=True)
    expected = oracle(subject, inputs)
    upstream = only(noise(inputs.x, case, 4), expected.rows)
    grads = gradients(subject, inputs, lambda out: upstream)
    for name, tensor in inputs.tensors().items():
        got = torch.zeros_like(tensor) if (grad := grads[name]) is None else grad
        what = f"the gradient of `{subject.convention.roles.get(name, name)}` at {{place}} differs from the reference's"
        due = partial(_reference_gradient, expected, name, upstream)
        expect_formula(got, due, what, subject.precision, magnitude=1.0)


@torch.enable_grad()
def _reference_gradient(expected: Oracle, name: str, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    tracked = expected.inputs.map(lambda t: t.cpu().to(dtype)).tracked()
    out = replace(expected, inputs=tracked)(dtype)
    return torch.autograd.grad((out * upstream.cpu().to(dtype)).sum(), tracked.tensors()[name])[0]
