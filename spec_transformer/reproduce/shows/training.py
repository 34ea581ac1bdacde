"""Faults in gradients, parameters and the loss."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .watch import Run, tensors


def gradients_match(model: Any, run: Run, given: dict[str, Tensor]) -> str | None:
    """Along a random change of each float argument, and of each weight, against finite differences."""
    given = {name: x.clone().requires_grad_() for name, x in given.items() if x.is_floating_point()}
    weights = dict(model.named_parameters()) if isinstance(model, nn.Module) else {}
    with torch.enable_grad():
        out = run(**given)
        upstream = torch.randn_like(out)
        out.backward(upstream)
    for name, leaf in {**given, **weights}.items():
        grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        if not grad.isfinite().all():
            return f"The gradient of {name} is not finite."
        start, direction, slopes = (
            leaf.data,
            torch.randn_like(leaf) * leaf.square().mean().sqrt() * leaf.requires_grad,
            [],
        )
        for step in (2**-7, 2**-9, 2**-11):
            leaf.data = start + step * direction
            above = run(**given).double()
            leaf.data = start - step * direction
            slopes.append(float(((above - run(**given)) * upstream).sum() / (2 * step)))
        leaf.data, slope = start, float((grad * direction).sum())
        rounding = 2**13 * torch.finfo(out.dtype).eps * float(out.norm())
        if min(abs(slope - other) for other in slopes) > 4 * (max(slopes) - min(slopes)) + rounding:
            return f"Along a change of {name}, autograd gives the slope {slope:.4g}, and differences {slopes[1]:.4g}."
    return None


def gets_gradient(model: Any, run: Run, name: str) -> str | None:
    with torch.enable_grad():
        run().sum().backward()
    weight = dict(model.named_parameters()).get(name)
    return f"{name} gets no gradient." if weight is not None and weight.grad is None else None


def weights_are_registered(model: Any, run: Run) -> str | None:
    used: list[Tensor] = []

    class Uses(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            used.extend(tensor for tensor in tensors(args) if isinstance(tensor, nn.Parameter))
            return func(*args, **kwargs or {})

    with Uses():
        run()
    stray = set(used) - set(model.parameters())
    return f"{len(stray)} weights are used that are not among the parameters." if stray else None


def is_a_parameter(model: Any, run: Run, name: str) -> str | None:
    return None if name in dict(model.named_parameters()) else f"{name} is not among the parameters."


def layers_are_distinct(model: Any, run: Run, stack: str, name: str) -> str | None:
    for a, b in itertools.combinations(model.get_submodule(stack), 2):
        if a.get_parameter(name) is b.get_parameter(name):
            return f"Two layers of {stack} have the same {name}."
    return None


def loss_is_shifted(model: Any, run: Run, loss: Callable[[Tensor], Tensor], labels: Tensor, shift: int) -> str | None:
    """Changing one label moves the loss in proportion to the cross-entropy of the logits `shift` places before it."""
    logs, answers, due = run().double().log_softmax(-1), [], []
    for sample, position in itertools.product(range(len(labels)), range(labels.size(1))):
        other = labels.clone()
        old, new = int(labels[sample, position]), int(labels[labels != labels[sample, position]][0])
        other[sample, position] = new
        answers.append(float(loss(other) - loss(labels)))
        due.append(
            float(logs[sample, position - shift, old] - logs[sample, position - shift, new]) * (position >= shift)
        )
    match = torch.cosine_similarity(torch.tensor(answers), torch.tensor(due), dim=0)
    return None if match > 0.9999 else f"The loss follows that cross-entropy with a correlation of only {match:.3f}."
