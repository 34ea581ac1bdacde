"""grad.matches-numeric: training sees the function that is computed."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..primitives.formula import expect_formula
from ..primitives.probing import precise
from ..primitives.tolerance import MULTIPLE
from ..primitives.violation import Inapplicable, Violation
from ..subject import Inputs, Port, Subject
from ..subject.inputs import spread
from ..subject.modules import set_to, weights
from .draws import dressed, noise, unmasked_or_ports
from .needs import PLAIN_FUNCTION
from .oracle import oracle
from .registry import Need, check, require

STEPS = (2**-7, 2**-9, 2**-11, 2**-5)  # the last two are tried only before a failure is reported
DIFFERENTIABLE = Need("it has no backward pass", lambda subject: subject.facts.get("differentiable", True))
FINE = Need("16 bits are too few for finite differences", lambda subject: precise(subject).dtype.itemsize >= 4)


def gradients(subject: Subject, inputs: Inputs, upstream: Callable[[Tensor], Tensor]) -> dict[str, Tensor | None]:
    """Of the float inputs and the trainable weights, by name."""
    tracked = inputs.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))
    leaves = {name: t for name, t in {**tracked.tensors(), **weights(subject.obj)}.items() if t.requires_grad}
    require(leaves, "nothing in it takes a gradient")
    out = subject.fresh().run(tracked, grad=True).out
    if not out.requires_grad:
        forward = getattr(subject.obj, "forward", subject.obj)
        require(not hasattr(forward, "__wrapped__") and not out.is_inference(), "it is written for inference only")
        require(subject.profile.value("returns") != "bias", "nothing in it takes a gradient")
        raise Violation("Its output has no gradient at all.", "The output is detached from the graph.", part="")
    try:
        (out * upstream(out)).sum().backward()  # passing the gradient to backward() would import sympy
        return {name: leaf.grad for name, leaf in leaves.items()}
    except NotImplementedError as error:
        raise Inapplicable("it has no backward pass") from error
    except AssertionError as error:
        raise Inapplicable(f"its backward pass refuses: {error}") from error
    except RuntimeError as error:
        require(not re.search("not implemented|no autograd formula", str(error)), "it has no backward pass")
        in_place = "A tensor that the backward pass needs is changed in place." * ("inplace" in str(error))
        raise Violation(
            f"The backward pass raised RuntimeError: {str(error).splitlines()[0][:160]}", in_place, part=""
        ) from error
    finally:
        for leaf in leaves.values():
            leaf.grad = None


def _directions(subject: Subject, inputs: Inputs, case: Case) -> dict[str, dict[str, Tensor]]:
    """One random direction for each float input, and one for all weights together."""
    floats = {name: t for name, t in inputs.tensors().items() if t.is_floating_point()}
    found = {name: {name: noise(t, case, 5 + i)} for i, (name, t) in enumerate(floats.items())}
    tables = [m for m in subject.modules.values() if isinstance(m, nn.Embedding) and m.padding_idx is not None]
    frozen_rows = {id(table.weight): table.padding_idx for table in tables}  # torch gives these no gradient
    for i, (name, weight) in enumerate(weights(subject.obj).items()):
        if weight.requires_grad:
            along = noise(weight, case, 9 + i) * weight.detach().square().mean().sqrt() / 2
            if id(weight) in frozen_rows:
                along[frozen_rows[id(weight)]] = 0
            found.setdefault("weights", {})[name] = along
    return found


def output_along(subject: Subject, inputs: Inputs, direction: dict[str, Tensor], step: float) -> Tensor:
    """The output with the inputs or weights of these names moved."""
    given, held = inputs.tensors(), weights(subject.obj)
    moved: dict[str, Any] = {name: t + step * direction[name] for name, t in given.items() if name in direction}
    changed = {held[name]: held[name].detach() + step * along for name, along in direction.items() if name not in given}
    with set_to(changed):
        return subject(replace(inputs, **moved)).double()


@check("grad.matches-numeric", DIFFERENTIABLE, FINE, over=lambda subject: unmasked_or_ports(subject)[:2], most=2)
def matches_numeric(subject: Subject, case: Case, port: Port | None) -> None:
    """The error of a finite difference is measured by how far two steps disagree."""
    subject = precise(subject)
    inputs, rows = dressed(subject, case, port, flag=True)
    out = subject(inputs)
    require(out.isfinite().all(), "its output is not finite")
    upstream = noise(out, case, 4) * spread(rows, out)
    grads = gradients(subject, inputs, lambda out: upstream)
    for name, grad in grads.items():
        if grad is not None and not grad.isfinite().all():
            raise Violation(f"The gradient of `{name}` is not finite, though the output is.", part="")
    decided = False
    for name, direction in _directions(subject, inputs, case).items():
        analytic = sum(
            float((grad.double() * along).sum()) for key, along in direction.items() if (grad := grads[key]) is not None
        )
        slopes: list[float] = []
        for step in STEPS:
            change = (
                output_along(subject, inputs, direction, step) - output_along(subject, inputs, direction, -step)
            ) / (2 * step)
            slopes.append(float((change * upstream).sum()))
            rounding = torch.finfo(subject.dtype).eps * float((out * upstream).norm()) / STEPS[1]
            allowed = MULTIPLE / 2 * (max(slopes) - min(slopes)) + MULTIPLE * rounding
            if len(slopes) > 1 and min(abs(slope - analytic) for slope in slopes) <= allowed:
                decided |= allowed < float((change * upstream).norm()) / 2
                break
        else:
            subject_of = "the weights" if name == "weights" else f"`{subject.convention.roles.get(name, name)}`"
            found = f"autograd gives the slope {analytic:.4g} and finite differences give {slopes[1]:.4g}"
            seen = f"Along a random change of {subject_of}, {found}."
            raise Violation(seen, context=inputs)
    require(decided, "its output jumps too much for finite differences")


@check(
    "grad.matches-numeric",
    DIFFERENTIABLE,
    PLAIN_FUNCTION,
    Need("", lambda subject: subject.dtype.itemsize < 4),
    over=unmasked_or_ports,
)
def matches_reference_gradient(subject: Subject, case: Case, port: Port | None) -> None:
    """In 16 bits the float64 reference stands in for finite differences."""
    inputs, _ = dressed(subject, case, port, flag=True)
    expected = oracle(subject, inputs)
    upstream = noise(inputs.x, case, 4) * spread(expected.rows, inputs.x)
    grads = gradients(subject, inputs, lambda out: upstream)
    for name in inputs.tensors():

        def formula(dtype: torch.dtype, name: str = name) -> Tensor:
            tracked = inputs.map(lambda t: t.to(dtype, copy=True).requires_grad_())
            with torch.enable_grad():
                return torch.autograd.grad(
                    replace(expected, inputs=tracked)(dtype), getattr(tracked, name), upstream.to(dtype)
                )[0]

        grad = found if (found := grads[name]) is not None else torch.zeros_like(inputs.tensors()[name])
        what = f"the gradient of `{subject.convention.roles[name]}` at {{place}} differs from the reference's"
        expect_formula(grad, formula, what, subject.dtype, magnitude=1.0)
