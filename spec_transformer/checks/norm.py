"""norm: each position by its own statistics, then a gain and a shift per feature."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from .. import reference
from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same
from ..primitives.dependence import influence, movement, positions
from ..primitives.probing import precise, traced
from ..primitives.stream import is_norm
from ..primitives.tolerance import MULTIPLE, floor, gap
from ..primitives.trace import Replayed
from ..primitives.violation import Violation, because
from ..subject import Inputs, Subject
from ..subject.modules import attributes, set_to, type_name, weights
from ..subject.parts import standalone
from .draws import noise
from .registry import Need, check, require

Statistic = Callable[[Tensor, float], Tensor]
FAMILIES: dict[str, Statistic] = {
    "layer": reference.layer_norm,
    "rms": reference.rms_norm,
    "cosine": lambda x, eps: x / (x.square().sum(-1, keepdim=True) + eps * x.size(-1)).sqrt(),
}


def _find(subject: Subject) -> list[Subject]:
    subject = precise(subject)
    if subject.kind == "norm":
        return [subject]
    trace = traced(subject, not subject.bare) if subject.kind != "position" else None
    parts: dict[object, Subject] = {}
    spatial = subject.profile.value("input") == "image" or subject.convention.layout.axes.startswith("BD")
    for span in trace.spans if trace else []:
        module, like = span.module, span.given[0] if span.given else None
        over_space = isinstance(module, nn.GroupNorm | nn.BatchNorm2d | nn.InstanceNorm2d) and spatial
        if like and is_norm(span) and len(span.given) == 1 and like.sources and not over_space:
            settings = [item for item in attributes(module).items() if isinstance(item[1], int | float | str)]
            part = replace(standalone(subject, span.path, "norm", module, like.value), pristine=module)
            parts.setdefault(
                (type(module), like.value.shape, *settings, *(p.requires_grad for p in module.parameters())), part
            )
    for node in trace.nodes if trace else []:
        inline = node.name in ("layer_norm", "rms_norm", "batch_norm") and node.sources
        if trace and inline and not any(node in span for span in trace.spans if is_norm(span)):
            call = Replayed(trace, (node.parents[0],), node)
            parts.setdefault(node.where, standalone(subject, node.module, "norm", call, node.parents[0].value))
    return list(parts.values())


def norms(subject: Subject) -> list[Subject]:
    """The target if it is a norm, or else one of each sort of norm in it, at the shape that it is called with."""
    return subject.once("norms", lambda: _find(subject))


def norm_modules(subject: Subject) -> list[Subject]:
    """Without the calls of torch's own functions, whose formula is not in question."""
    return [norm for norm in norms(subject) if not isinstance(norm.obj, Replayed)]


HAS_NORM = Need("it has no norm", norms)


@check("norm.per-sample", HAS_NORM, on=norms, most=3)
def per_sample(subject: Subject, case: Case) -> None:
    require(case.batch * case.length > 1, "one position has no neighbour")
    inputs = subject.draw(case)
    one = (positions(inputs) == case.length - 1) & (torch.arange(case.batch) == 0)[:, None]
    for mode, each in (("", subject), ("in train mode, ", subject.training())):
        moved = influence(each, inputs, one, f"{mode}changing the last position of sample 0")
        try:
            moved.expect_still(~one)
        except Violation as violation:
            spread = (movement(moved.before, moved.after) > MULTIPLE * floor(moved.before, subject.dtype)).cpu() & ~one
            axes = [name for name, mixed in (("batch", spread[1:].any()), ("sequence", spread[:, :-1].any())) if mixed]
            violation.cause = (
                f"Statistics are taken over the {' and the '.join(axes)}{', as in BatchNorm' * ('batch' in axes)}."
            )
            raise
        moved.expect_moved(one)


def families(subject: Subject) -> list[str]:
    """The formulas that it may follow. A part has only its name, and with no shift a LayerNorm may be an RMSNorm."""
    name, held = type_name(subject.obj), weights(subject.obj)
    if (stated := subject.profile.value("norm") or ("rms" if says("rms", name) else None)) in ("layer", "rms"):
        return [stated]
    if stated is None and says("layer_norm", name):
        return ["layer", "rms"] if held and not says("shift", *held) else ["layer"]
    return list(FAMILIES)


def group_width(subject: Subject, inputs: Inputs) -> int:
    """How many features share their statistics: all, or in a part one head's or one group's."""
    width = inputs.x.size(-1)
    bumped = inputs.x + 3 * (torch.arange(width) == 0).to(inputs.x)
    shared = int(gap(subject(replace(inputs, x=bumped)), subject(inputs)).amax((0, 1)).nonzero().numel())
    return shared if subject.path and shared > 1 and width % shared == 0 else width


@check("norm.affine", HAS_NORM, on=norm_modules, most=1)
def affine(subject: Subject, case: Case) -> None:
    named = weights(subject.obj)
    require(named, "its norms have no gain or shift")
    inputs = subject.draw(case)
    before, width = subject(inputs), group_width(subject, inputs)
    for name, weight in named.items():
        bumped = weight.detach().clone()
        bumped.view(-1)[weight.numel() // 2] += 1
        with set_to({weight: bumped}):
            change = subject(inputs) - before
        moved = (
            (change.abs() > MULTIPLE * floor(before, subject.dtype))
            .flatten(0, 1)
            .any(0)
            .unflatten(0, (-1, width))
            .sum(-1)
            .max()
        )
        if moved == 0:
            raise Violation(f"Changing `{name}` changes nothing.", f"`{name}` is never applied.", part="")
        if moved > 1 and (weight.numel() > 1 or "cosine" not in families(subject)):
            cause = (
                f"`{name}` is one number for all features."
                if weight.numel() == 1
                else f"`{name}` is applied before the statistics are taken, or along another axis."
            )
            raise Violation(f"Changing one entry of `{name}` moves {moved} features.", cause, part="")
        if says("shift", name) and weight.numel() > 1:
            others = {other: other + noise(other, case) for other in named.values() if other is not weight}
            with set_to(others):
                plain = subject(inputs)
                with set_to({weight: weight + 1}):
                    shifted = subject(inputs)
            with because(f"`{name}` is not simply added after the gain."):
                expect_same(subject, inputs, shifted, plain + 1, f"adding 1 to `{name}` missed adding 1 to {{place}}")


@check("norm.affine", Need("", lambda s: s.kind == "norm" and {"gain", "shift"} & s.convention.roles.keys()), most=1)
def affine_arguments(subject: Subject, case: Case) -> None:
    inputs, roles = subject.draw(case), subject.convention.roles
    neutral, plain = subject.prepare(inputs).arguments, subject(inputs)
    change = {name: noise(inputs.x[0, 0], case, 2 + i) * (name in roles) for i, name in enumerate(("gain", "shift"))}
    unset = {"gain": 1.0, "shift": 0.0}
    given = {
        roles[name]: step + neutral.get(roles[name], unset[name]) for name, step in change.items() if name in roles
    }
    due = plain * (1 + change["gain"]) + change["shift"]
    what = "given a gain and a shift, {place} differs from gain * norm(x) + shift"
    expect_same(subject, inputs, subject(replace(inputs, extra=given)), due, what)
