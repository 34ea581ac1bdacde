"""Faults in gradients, parameters and the loss."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .basics import Run, tensors_in


def measured_slope(run: Run, upstream: Tensor, leaf: Tensor, direction: Tensor, step: float) -> float:
    """The central difference of sum(output * upstream), as `leaf` moves in this direction."""
    start = leaf.data
    leaf.data = start + step * direction
    above = run().double()
    leaf.data = start - step * direction
    below = run().double()
    leaf.data = start
    return float(((above - below) * upstream).sum() / (2 * step))


def gradients_match(model: Any, run: Run, given: dict[str, Tensor]) -> str | None:
    """Autograd against finite differences, along a random change of each float argument and of each weight."""
    arguments = {name: x.clone().requires_grad_() for name, x in given.items() if x.is_floating_point()}
    weights = dict(model.named_parameters()) if isinstance(model, nn.Module) else {}
    run = partial(run, **arguments)
    with torch.enable_grad():
        out = run()
        upstream = torch.randn_like(out)
        out.backward(upstream)
    steps = (2**-7, 2**-9, 2**-11)
    rounding = torch.finfo(out.dtype).eps * float(out.norm()) / min(steps)
    for name, leaf in {**arguments, **weights}.items():
        if not leaf.requires_grad:
            continue
        grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        if not grad.isfinite().all():
            return f"The gradient of {name} is not finite."
        direction = torch.randn_like(leaf) * leaf.square().mean().sqrt()
        slope = float((grad * direction).sum())
        measured = [measured_slope(run, upstream, leaf, direction, step) for step in steps]
        uncertainty = max(measured) - min(measured) + rounding
        if min(abs(slope - each) for each in measured) > 4 * uncertainty:
            return f"Along a change of {name}, autograd gives the slope {slope:.4g}, and differences {measured[1]:.4g}."
    return None


def gets_gradient(model: Any, run: Run, name: str) -> str | None:
    with torch.enable_grad():
        run().sum().backward()
    weight = dict(model.named_parameters()).get(name)  # the fix may be to remove it
    if weight is not None and weight.grad is None:
        return f"{name} gets no gradient."
    return None


def weights_are_registered(model: Any, run: Run) -> str | None:
    used: set[Tensor] = set()

    class Uses(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            used.update(tensor for tensor in tensors_in(args) if isinstance(tensor, nn.Parameter))
            return func(*args, **kwargs or {})

    with Uses():
        run()
    if stray := used - set(model.parameters()):
        return f"{len(stray)} weights are used that are not among the parameters."
    return None


def is_a_parameter(model: Any, run: Run, name: str) -> str | None:
    if name not in dict(model.named_parameters()):
        return f"{name} is not among the parameters."
    return None


def layers_are_distinct(model: Any, run: Run, stack: str, name: str) -> str | None:
    for one, other in itertools.combinations(model.get_submodule(stack), 2):
        if one.get_parameter(name) is other.get_parameter(name):
            return f"Two layers of {stack} have the same {name}."
    return None


def loss_is_shifted(
    model: Any, run: Run, loss: Callable[[Tensor], Tensor], labels: Tensor, shifts: tuple[int, ...]
) -> str | None:
    """A changed label moves the loss as the cross-entropy of the logits would, under one of the allowed `shifts`."""
    log_probabilities = run().double().log_softmax(-1)
    usual = loss(labels)
    seen = []
    due: dict[int, list[float]] = {shift: [] for shift in shifts}
    for sample, position in itertools.product(range(len(labels)), range(labels.size(1))):
        old = labels[sample, position]
        new = labels[labels != old][0]
        changed = labels.clone()
        changed[sample, position] = new
        seen.append(float(loss(changed) - usual))
        for shift in shifts:
            prediction = log_probabilities[sample, position - shift]
            due[shift].append(float(prediction[old] - prediction[new]) if position >= shift else 0.0)
    correlation = torch.cosine_similarity(torch.tensor([seen]), torch.tensor(list(due.values()))).max()
    if not correlation > 0.9999:
        return f"The loss follows the cross-entropy of the logits with a correlation of only {correlation:.3f}."
    return None
