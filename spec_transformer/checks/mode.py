"""mode: the result depends on the arguments, and on nothing else."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere
from ..primitives.draws import for_port, noise, usual_inputs
from ..primitives.dropout import training_without_dropout
from ..primitives.tolerance import finite_gap
from ..primitives.violation import Unearned, Untestable, Violation, fails, require
from ..subject import Inputs, Port, Refused, Subject
from ..subject.nested import leaves
from .needs import padding_ports, unmasked_or_ports
from .registry import Need, check


def _unmasked_or_padded(subject: Subject) -> list[Port | None]:
    return [None, *padding_ports(subject)[:2]]


def other_offset(subject: Subject) -> int:
    """Position code that takes an offset may keep the table of the last one."""
    return 5 if subject.kind == "position" and subject.cache else 0


@check("mode.deterministic", over=_unmasked_or_padded, most=2)
def repeats_itself(subject: Subject, case: Case, port: Port | None) -> None:
    inputs, rows = usual_inputs(subject, case, port)
    first, second = (subject.run(inputs, seed=seed).out.clone() for seed in (1, 2))
    expect_same(subject, inputs, second, first, "calling it again in eval mode moved {place}", rows)


@check("mode.deterministic", over=_unmasked_or_padded, most=1)
def forgets_earlier_calls(subject: Subject, case: Case, port: Port | None) -> None:
    """Other inputs of the same shape, at another offset, longer and shorter, leave no trace."""
    inputs, rows = usual_inputs(subject, case, port)
    first, used = _output_that_lasts(subject.fresh(), inputs), subject.fresh()
    for seed, length in ((2, case.length), (4, 2 * case.length + 3), (6, 2)):
        other = subject.fit(replace(case, length=length, split=length // 3, seed=case.seed + seed))
        with suppress(Refused):
            used(replace(usual_inputs(subject, other, port)[0], offset=other_offset(subject)))
        what = f"an earlier call of length {other.length} moved {{place}}"
        expect_same(subject, inputs, used(inputs), first, what, rows)


def _output_that_lasts(subject: Subject, inputs: Inputs) -> Tensor:
    handed_out = subject.run(inputs).out
    copy = handed_out.clone()
    subject(subject.redraw(inputs, everywhere(inputs)))
    if not torch.equal(handed_out.nan_to_num(), copy.nan_to_num()):
        seen = "A later call changed the output that an earlier one had returned."
        raise Violation(seen, "It returns a buffer that it writes to again.", part="")
    return copy


@check("mode.paths-agree", over=unmasked_or_ports, most=3)
def paths_agree(subject: Subject, case: Case, port: Port | None) -> None:
    _expect_one_result(subject, *usual_inputs(subject, case, port, flag=True))


def _additive(subject: Subject) -> list[Port]:
    return [port for port in subject.ports if port.per_query and port.meaning == "additive"]


@check("mode.paths-agree", Need(_additive), over=_additive, most=1, deep=True)
def paths_agree_under_a_bias(subject: Subject, case: Case, port: Port) -> None:
    inputs = for_port(subject, case, port).unmasked_by(port)
    zeros = subject.prepare(inputs).arguments[port.name]
    biased = replace(inputs, extra={port.name: zeros + noise(zeros, case)})
    _expect_one_result(subject, biased, None, f" with a float bias as {port}")


def _expect_one_result(subject: Subject, inputs: Inputs, rows: Tensor | None, when: str = "") -> None:
    """A path that the target refuses is a limit."""
    usual = subject(inputs)
    paths: dict[str, Callable[[], Tensor]] = {"turning gradients on": lambda: _with_gradients(subject, inputs)}
    if subject.takes("weights"):
        paths["asking for the weights"] = lambda: subject(replace(inputs, weights=True))
    if isinstance(subject.obj, nn.Module):
        paths["train mode without dropout"] = lambda: _in_training(subject, inputs, usual, rows)
    compared = 0
    for name, path in paths.items():
        with suppress(Refused):
            expect_same(subject, inputs, path(), usual, f"{name}{when} moved {{place}}", rows)
            compared += 1
    if not compared:
        raise Unearned("it runs in one way only: it has no train mode, and its output takes no gradient")


def _with_gradients(subject: Subject, inputs: Inputs) -> Tensor:
    out = subject.once("with grad", subject.fresh).run(inputs.tracked(), grad=True).out
    if not out.requires_grad or subject.facts.get("copies_inputs"):
        raise Refused("turning gradients on changes nothing in how it runs")
    return out


def _in_training(subject: Subject, inputs: Inputs, usual: Tensor, rows: Tensor | None) -> Tensor:
    training = subject.once("training on running statistics", lambda: _on_running_statistics(subject))
    try:
        out = training(inputs)
    except Refused as error:
        if not (error.deliberate or _is_random(training, replace(inputs, masks={}))):  # patch dropout fits no mask
            raise Untestable(f"in train mode the target raises {error}") from error
        raise
    differs = fails(expect_same, subject, inputs, out, usual, "differs", rows)
    if differs and _is_random(training, inputs):
        raise Refused("other noise than dropout is a part of its training")
    return out


def _on_running_statistics(subject: Subject) -> Subject:
    """Train mode without dropout or batch statistics. Whether a BatchNorm belongs there is for norm.per-sample."""
    training = training_without_dropout(subject.fresh())
    for module in training.modules.values():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    return training


def _is_random(subject: Subject, inputs: Inputs) -> bool:
    with suppress(Refused):
        return bool(finite_gap(subject(inputs), subject.run(inputs, seed=1).out).any())
    return False


@check("mode.inputs-untouched", over=unmasked_or_ports, most=2)
def inputs_untouched(subject: Subject, case: Case, port: Port | None) -> None:
    if subject.facts.get("copies_inputs"):
        raise Unearned("it is given copies of the inputs")
    call = subject.prepare(usual_inputs(subject, case, port)[0])
    given = (leaf for name, value in call.arguments.items() for leaf in leaves(value, name))
    tensors = {name: (leaf, leaf.clone()) for name, leaf in given if isinstance(leaf, Tensor)}
    require(tensors, "it takes no tensor")
    subject.make(call)
    for name, (tensor, copy) in tensors.items():
        if not torch.equal(tensor, copy):
            seen = f"The caller's `{name}` is not what it was before the call."
            raise Violation(seen, f"`{name}` is changed in place.", part="", context=name)
