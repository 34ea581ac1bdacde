"""Gradients by autograd, and the output a small step away."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..data.text import first_line
from ..subject import Inputs, Subject
from ..subject.copies import set_to
from ..subject.coverage import covered
from ..subject.modules import weights
from .tolerance import widened
from .violation import Inapplicable, Violation, require

Direction = dict[str, Tensor]  # by the name of an input or a weight


def gradients(subject: Subject, inputs: Inputs, upstream: Callable[[Tensor], Tensor]) -> dict[str, Tensor | None]:
    """Of the float inputs and the trainable weights, by name. `upstream` makes the output's gradient."""
    tracked = inputs.tracked()
    leaves = {name: t for name, t in {**tracked.tensors(), **weights(subject.obj)}.items() if t.requires_grad}
    require(leaves, "nothing in it takes a gradient")
    out = subject.fresh().run(tracked, grad=True).out
    if not out.requires_grad:
        require(
            not (_under_no_grad(getattr(subject.obj, "forward", subject.obj)) or out.is_inference()),
            "it is written for inference only",
        )
        require(subject.profile.value("returns") != "bias", "nothing in it takes a gradient")
        raise Violation("Its output has no gradient at all.", "The output is detached from the graph.", part="")
    try:
        _backward((out * upstream(out)).sum())  # passing the gradient to backward() would import sympy
        return {name: None if leaf.grad is None else leaf.grad.to_dense() for name, leaf in leaves.items()}
    finally:
        for leaf in leaves.values():
            leaf.grad = None


def _under_no_grad(function: Any) -> bool:
    """Whether one of its decorators is torch's."""
    while hasattr(function, "__wrapped__"):
        if getattr(function, "__globals__", {}).get("__name__", "").startswith("torch."):
            return True
        function = function.__wrapped__
    return False


def _backward(total: Tensor) -> None:
    try:
        with covered():
            total.backward()
    except NotImplementedError as error:
        raise Inapplicable("it has no backward pass") from error
    except AssertionError as error:
        raise Inapplicable(f"its backward pass refuses: {error}") from error
    except RuntimeError as error:
        require(not re.search("not implemented|no autograd formula", str(error)), "it has no backward pass")
        cause = "A tensor that the backward pass needs is changed in place." if "inplace" in str(error) else ""
        raise Violation(f"The backward pass raised RuntimeError: {first_line(error, 160)}", cause, part="") from error


def output_along(subject: Subject, inputs: Inputs, direction: Direction, step: float) -> Tensor:
    """The output, in float64, with the inputs or weights of these names moved."""
    given, held = inputs.tensors(), weights(subject.obj)
    moved: dict[str, Any] = {name: t + step * direction[name] for name, t in given.items() if name in direction}
    changed = {held[name]: held[name].detach() + step * along for name, along in direction.items() if name not in given}
    with set_to(changed):
        return widened(subject(replace(inputs, **moved)))
