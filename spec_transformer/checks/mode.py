"""mode: the result depends on the arguments, and on nothing else."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere
from ..primitives.tolerance import gap
from ..primitives.violation import Violation
from ..subject import Inputs, Port, Refused, Subject
from ..subject.convention import leaves
from .draws import dressed, noise, unmasked_or_ports
from .registry import Need, check, require

_RATES = {functional.scaled_dot_product_attention: 4, functional.multi_head_attention_forward: 10}


class NoDropout(TorchFunctionMode):
    """Sets every dropout rate to zero, wherever it is stored."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", ""):
            return args[0] if args else kwargs["input"]
        if func in _RATES:
            args = tuple(0.0 if i == _RATES[func] else arg for i, arg in enumerate(args))
            kwargs = {name: 0.0 if name == "dropout_p" else arg for name, arg in kwargs.items()}
        return func(*args, **kwargs)


def _pad_ways(subject: Subject) -> list[Port | None]:
    return [None, *[port for port in subject.ports if port.per_sample][:2]]


@check("mode.deterministic", over=_pad_ways, most=2)
def repeats_itself(subject: Subject, case: Case, port: Port | None) -> None:
    inputs, rows = dressed(subject, case, port)
    first, second = (subject.run(inputs, seed=seed).out.clone() for seed in (1, 2))
    expect_same(subject, inputs, second, first, "calling it again in eval mode moved {place}", rows)


@check("mode.deterministic", over=_pad_ways, most=1)
def forgets_earlier_calls(subject: Subject, case: Case, port: Port | None) -> None:
    """Other inputs of the same shape, at another offset, longer and shorter, leave no trace."""
    inputs, rows = dressed(subject, case, port)
    unused, used = subject.fresh(), subject.fresh()
    handed_out = unused.run(inputs).out
    first = handed_out.clone()
    unused(subject.redraw(inputs, everywhere(inputs)))
    if not torch.equal(handed_out.nan_to_num(), first.nan_to_num()):
        seen = "A later call changed the output that an earlier one had returned."
        raise Violation(seen, "It returns a buffer that it writes to again.", part="")
    offset = 5 if subject.kind == "position" and subject.cache else 0
    for i, length in enumerate((case.length, 2 * case.length + 3, 2)):
        other = subject.fit(replace(case, length=length, split=length // 3, seed=case.seed + 2 + 2 * i))
        with suppress(Refused):
            used(replace(dressed(subject, other, port)[0], offset=offset))
        what = f"an earlier call of length {other.length} moved {{place}}"
        expect_same(subject, inputs, used(inputs), first, what, rows)


@check("mode.paths-agree", over=unmasked_or_ports, most=3)
def paths_agree(subject: Subject, case: Case, port: Port | None) -> None:
    _expect_one_result(subject, *dressed(subject, case, port, flag=True))


def _additive(subject: Subject) -> list[Port]:
    return [port for port in subject.ports if port.per_query and port.slots[0].meaning == "additive"]


@check("mode.paths-agree", Need("it takes no additive mask", _additive), over=_additive, most=1, deep=True)
def paths_agree_under_a_bias(subject: Subject, case: Case, port: Port) -> None:
    inputs = subject.draw(case, cross=port.memory)
    inputs = inputs.masked(port, torch.ones(case.batch, inputs.length_of(port.memory), dtype=torch.bool))
    name = port.slots[0].name
    mask = subject.prepare(inputs).arguments[name]
    _expect_one_result(
        subject, replace(inputs, extra={name: mask + noise(mask, case)}), None, f" with a float bias as `{name}`"
    )


def _expect_one_result(subject: Subject, inputs: Inputs, rows: Tensor | None, when: str = "") -> None:
    usual = subject(inputs)
    tracked = inputs.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))
    paths = {"turning gradients on": lambda: subject.once("with grad", subject.fresh).run(tracked, grad=True).out}
    if "weights" in subject.convention.roles:
        paths["asking for the weights"] = lambda: subject(replace(inputs, weights=True))
    if isinstance(subject.obj, nn.Module):
        training = subject.training().under(lambda call: NoDropout())
        paths["train mode without dropout"] = lambda: training(inputs)
    for name, path in paths.items():
        try:
            expect_same(subject, inputs, path(), usual, f"{name}{when} moved {{place}}", rows)
        except Refused:
            continue
        except Violation:
            if (
                "train" not in name
                or not gap(training(inputs), training.run(inputs, seed=1).out).nan_to_num(0, 0).any()
            ):
                raise  # other noise than dropout is a part of training


@check("mode.inputs-untouched", over=unmasked_or_ports, most=2)
def inputs_untouched(subject: Subject, case: Case, port: Port | None) -> None:
    call = subject.prepare(dressed(subject, case, port)[0])
    tensors = {
        f"{name}{path}": t
        for name, value in call.arguments.items()
        for path, t in leaves(value)
        if isinstance(t, Tensor)
    }
    require(tensors, "it takes no tensor")
    copies = {name: tensor.clone() for name, tensor in tensors.items()}
    subject.make(call)
    for name, tensor in tensors.items():
        if tensor.shape != copies[name].shape or not torch.equal(tensor, copies[name]):
            raise Violation(
                f"The caller's `{name}` is not what it was before the call.",
                f"`{name}` is changed in place.",
                part="",
                context=name,
            )
