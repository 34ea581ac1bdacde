"""Faults of a norm, and side effects of a call."""

from typing import Any

import torch
from torch import Tensor

from .basics import Run, differ, shuffle
from .watch import RESULT, watch


def statistics(model: Any, run: Run, x: Tensor, neutral: dict[str, float], centred: bool, eps: float) -> str | None:
    """With gain and shift turned off, on inputs of ordinary size, ones that eps matters to, far from 0, and zeros."""
    for name, value in neutral.items():
        model.get_parameter(name).data.fill_(value)
    for size, mean in ((1, 0.5), (eps**0.5 / 3, 0), (eps**0.5 * 3, 0), (1, 1000), (0, 0)):
        given = torch.randn_like(x) * size + mean
        exact = given.double()
        if centred:
            exact = exact - exact.mean(-1, keepdim=True)
        exact = exact / (exact.square().mean(-1, keepdim=True) + eps).sqrt()
        error = (run(given) - exact).abs().max()
        rounding = 8 * torch.finfo(x.dtype).eps * max(mean, exact.abs().max().item())
        if not error <= rounding:
            return f"On inputs of size {size:.1g} around {mean}, the output is {error:.3g} off the formula."
    return None


def acts_per_feature(model: Any, run: Run, name: str) -> str | None:
    usual = run()
    weight = model.get_parameter(name)
    weight.data.view(-1)[weight.numel() // 2] += 1
    moved = sum(differ(new, old) for new, old in zip(run().unbind(-1), usual.unbind(-1), strict=True))
    if moved != 1:
        return f"Changing one entry of {name} moves {moved} features."
    return None


def arguments_untouched(model: Any, run: Run, given: dict[str, Tensor]) -> str | None:
    copies = {name: x.clone() for name, x in given.items()}
    run()
    for name, x in given.items():
        if not torch.equal(x, copies[name]):
            return f"The call changed its argument {name}."
    return None


def output_untouched(model: Any, run: Run, given: dict[str, Tensor]) -> str | None:
    out = run()
    copy = out.clone()
    run(**shuffle(given))
    if differ(out, copy):
        return "A later call changed the output of an earlier one."
    return None


def stays_in_float32(model: Any, run: Run) -> str | None:
    for step, tensors in watch(model, run).items():
        if tensors and tensors[RESULT].dtype in (torch.float16, torch.bfloat16):
            return f"In a float32 call, {step} gives a tensor of 16 bits."
    return None


def runs(model: Any, run: Run) -> str | None:
    """The fault is the exception that this call raises."""
    run()
    return None
