"""norm: each position by its own statistics, then a gain and a shift per feature."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from .. import reference
from ..data.case import Case
from ..data.names import role, says
from ..primitives.agreement import expect_same
from ..primitives.dependence import influence, movement, positions
from ..primitives.formula import expect_finite, expect_formula, holds
from ..primitives.probing import precise, traced
from ..primitives.stream import is_norm
from ..primitives.tolerance import MULTIPLE, floor, gap
from ..primitives.trace import Replayed
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.modules import attributes, type_name, weights
from ..subject.parts import standalone
from .draws import noise
from .registry import Need, check, require

Statistic = Callable[[Tensor, float], Tensor]
FAMILIES: dict[str, Statistic] = {
    "layer": reference.layer_norm,
    "rms": reference.rms_norm,
    "cosine": lambda x, eps: x / (x.square().sum(-1, keepdim=True) + eps * x.size(-1)).sqrt(),
}
FAR = 1e3  # a mean at which E[x^2] - E[x]^2 has lost the variance in float32


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


MISTAKES: dict[str, Statistic] = {
    "The variance is divided by n - 1; it must be the biased one.": lambda x, e: (
        _centred(x) / (x.var(-1, keepdim=True) + e).sqrt()
    ),
    "It divides by the unbiased std plus eps; it must be the root of the biased variance plus eps.": lambda x, e: (
        _centred(x) / (x.std(-1, keepdim=True) + e)
    ),
    "eps is added outside the root.": lambda x, e: _centred(x) / (x.std(-1, correction=0, keepdim=True) + e),
    "eps is added outside the root. ": lambda x, e: x / (x.square().mean(-1, keepdim=True).sqrt() + e),
    "The mean is not subtracted, as in RMSNorm.": reference.rms_norm,
    "The mean is subtracted, as in LayerNorm.": reference.layer_norm,
    "It divides by the standard deviation without subtracting the mean.": lambda x, e: (
        x / (x.var(-1, correction=0, keepdim=True) + e).sqrt()
    ),
    "It subtracts the mean, and divides by the RMS of the uncentred input.": lambda x, e: (
        _centred(x) / (x.square().mean(-1, keepdim=True) + e).sqrt()
    ),
    "The squares are summed, not averaged.": lambda x, e: x / (x.square().sum(-1, keepdim=True) + e).sqrt(),
    "It divides by the variance, with no root.": lambda x, e: _centred(x) / (x.var(-1, correction=0, keepdim=True) + e),
    "It divides by the mean square, with no root.": lambda x, e: x / (x.square().mean(-1, keepdim=True) + e),
    "It multiplies by the RMS, where it must divide.": lambda x, e: x * (x.square().mean(-1, keepdim=True) + e).sqrt(),
    "It divides by the mean magnitude, not by the RMS.": lambda x, e: x / (x.abs().mean(-1, keepdim=True) + e),
    "It squares the mean, where it must average the squares.": lambda x, e: (
        x / (x.mean(-1, keepdim=True).square() + e).sqrt()
    ),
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
    """The target if it is a norm, or else one of each sort of norm that it calls, at the shape that it calls it with."""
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


@contextmanager
def _set(values: dict[nn.Parameter, Tensor | float]) -> Iterator[None]:
    saved = {weight: weight.detach().clone() for weight in values}
    try:
        for weight, value in values.items():
            weight.data.copy_(torch.as_tensor(value))
        yield
    finally:
        for weight, value in saved.items():
            weight.data.copy_(value)


def _neutral_settings(subject: Subject) -> list[dict[nn.Parameter, Tensor | float]]:
    """Ways to turn gain and shift off. A gain may be stored as itself or as its distance from 1."""
    named = weights(subject.obj)
    choices = [(0.0,) if says("shift", name) else (1.0, 0.0) for name in named]
    return [
        dict(zip(named.values(), values, strict=True)) for values in itertools.islice(itertools.product(*choices), 8)
    ]


def _families(subject: Subject) -> list[str]:
    """A LayerNorm with no shift may be an RMSNorm: T5 named it so, and much code follows."""
    name, stated = type_name(subject.obj), subject.profile.value("norm")
    stated = stated or ("rms" if says("rms", name) else "layer" if says("layer_norm", name) else None)
    shifts = any(says("shift", key) for key in weights(subject.obj))
    named = not subject.profile.get("norm") or subject.profile["norm"].origin == "name"
    if stated == "layer" and named and not shifts and weights(subject.obj):
        return ["layer", "rms"]
    return [stated] if stated in ("layer", "rms") else list(FAMILIES)


def _group_width(subject: Subject, inputs: Inputs) -> int:
    """How many features share their statistics: all, or in a part one head's or one group's."""
    width = inputs.x.size(-1)
    bumped = inputs.x + 3 * (torch.arange(width) == 0).to(inputs.x)
    shared = int(gap(subject(replace(inputs, x=bumped)), subject(inputs)).amax((0, 1)).nonzero().numel())
    return shared if subject.path and shared > 1 and width % shared == 0 else width


def _best_reading(subject: Subject, inputs: Inputs, width: int) -> tuple[dict[nn.Parameter, Tensor | float], str]:
    x = inputs.x.unflatten(-1, (-1, width))
    errors = {}
    settings = _neutral_settings(subject)
    for index, values in enumerate(settings):
        with _set(values):
            out = subject(inputs).unflatten(-1, (-1, width))
        errors |= {
            (index, family): gap(out, FAMILIES[family](x, 0.0)).mean().item() + 1e3 * (not out.any())
            for family in _families(subject)
        }
    index, family = min(errors, key=lambda key: errors[key])
    return settings[index], family


@check(
    "norm.statistics",
    HAS_NORM,
    Need("its norm is declared to be of another sort", lambda s: s.profile.value("norm") != "other"),
    on=norm_modules,
    most=2,
)
def statistics(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case).map(lambda t: t + 0.5)
    width = _group_width(subject, inputs)
    neutral, family = _best_reading(subject, inputs, width)
    stated = [
        v for name, v in attributes(subject.obj).items() if role("constructor", name) == "eps" and isinstance(v, float)
    ]
    eps = next(iter(stated), subject.facts.get("eps", 1e-5)) or 1e-12
    tiny = math.sqrt(eps) / 30 if subject.dtype.itemsize >= 4 else 1.0

    def run(x: Tensor) -> tuple[Tensor, Tensor]:
        with _set(neutral):
            return x.unflatten(-1, (-1, width)), subject(replace(inputs, x=x)).unflatten(-1, (-1, width))

    x, out = (t.double() for t in run(inputs.x * tiny))
    spread = (_centred(x) if family == "layer" else x).square().mean(-1)
    power = out.square().sum(-1) if family == "cosine" else out.square().mean(-1)
    fitted = (spread * (1 / power - 1)).nan_to_num(0, 0).median().clamp(0, 1e-2).item() if tiny < 1 else eps
    trials = {"on ordinary inputs": inputs.x}
    if tiny < 1 and family != "cosine":
        trials |= {f"on inputs of size {size:.0e}": inputs.x * size for size in (10 * tiny, 100 * tiny)}
        trials |= {f"on inputs near {FAR:.0f}": inputs.x + FAR}
    for when, given in trials.items():
        x, out = run(given)
        size = FAR if "near" in when else 1e2 * (family == "cosine")
        try:
            expect_formula(
                out,
                lambda dtype: FAMILIES[family](x.to(dtype), fitted),
                f"{when}, {{place}} differs from the {family} norm",
                subject.dtype,
                magnitude=size,
            )  # noqa: B023
        except Violation as violation:
            tried = itertools.product(MISTAKES.items(), dict.fromkeys((eps, 1e-5, 1e-6, 1e-8)))
            fits = (
                cause
                for (cause, mistake), e in tried
                if mistake is not FAMILIES[family] and holds(out, partial(_mistaken, mistake, x, e), subject.dtype)
            )
            violation.cause = (
                "The variance is lost to cancellation, as in E[x^2] - E[x]^2."
                if "near" in when
                else next(fits, "").strip()
            )
            raise
    try:
        expect_finite(run(torch.zeros_like(inputs.x))[1], "On an input of zeros")
    except Violation as violation:
        violation.cause = "No eps guards the division."
        raise


def _mistaken(mistake: Statistic, x: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return mistake(x.to(dtype), eps)


@check("norm.affine", HAS_NORM, on=norm_modules, most=1)
def affine(subject: Subject, case: Case) -> None:
    named = weights(subject.obj)
    require(named, "its norms have no gain or shift")
    inputs = subject.draw(case)
    before, width = subject(inputs), _group_width(subject, inputs)
    for name, weight in named.items():
        bumped = weight.detach().clone()
        bumped.view(-1)[weight.numel() // 2] += 1
        with _set({weight: bumped}):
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
        if moved > 1 and (weight.numel() > 1 or "cosine" not in _families(subject)):
            cause = (
                f"`{name}` is one number for all features."
                if weight.numel() == 1
                else f"`{name}` is applied before the statistics are taken, or along another axis."
            )
            raise Violation(f"Changing one entry of `{name}` moves {moved} features.", cause, part="")
        if says("shift", name) and weight.numel() > 1:
            with _set(
                {
                    weight: weight + 1,
                    **{other: other + noise(other, case) for other in named.values() if other is not weight},
                }
            ):
                shifted = subject(inputs)
                weight.data.sub_(1)
                try:
                    expect_same(
                        subject,
                        inputs,
                        shifted,
                        subject(inputs) + 1,
                        f"adding 1 to `{name}` missed adding 1 to {{place}}",
                    )
                except Violation as violation:
                    violation.cause = f"`{name}` is not simply added after the gain."
                    raise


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
