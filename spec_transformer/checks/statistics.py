"""norm.statistics: the formula, on ordinary inputs, tiny ones, and ones far from zero."""

import itertools
import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from .. import reference
from ..data.case import Case
from ..data.names import role, says
from ..primitives.formula import expect_finite, expect_formula, holds
from ..primitives.tolerance import gap
from ..primitives.violation import because
from ..subject import Inputs, Subject
from ..subject.modules import attributes, set_to, weights
from .norm import FAMILIES, HAS_NORM, Statistic, families, group_width, norm_modules
from .registry import Need, check

CANCELLATION = "The variance is lost to cancellation, as in E[x^2] - E[x]^2."
FAR = 1e3  # a mean at which E[x^2] - E[x]^2 has lost the variance in float32


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(-1, keepdim=True)


def _square(x: Tensor) -> Tensor:
    return x.square().mean(-1, keepdim=True)


def _unbiased(x: Tensor) -> Tensor:
    return x.var(-1, keepdim=True)


MISTAKES: list[tuple[Statistic, str]] = [
    (
        lambda x, e: _centred(x) / (_unbiased(x) + e).sqrt(),
        "The variance is divided by n - 1; it must be the biased one.",
    ),
    (lambda x, e: _centred(x) / (_unbiased(x).sqrt() + e), "It uses the unbiased std, and adds eps outside the root."),
    (lambda x, e: _centred(x) / (_square(_centred(x)).sqrt() + e), "eps is added outside the root."),
    (lambda x, e: x / (_square(x).sqrt() + e), "eps is added outside the root."),
    (reference.rms_norm, "The mean is not subtracted, as in RMSNorm."),
    (reference.layer_norm, "The mean is subtracted, as in LayerNorm."),
    (lambda x, e: x / (_square(_centred(x)) + e).sqrt(), "It divides by the std without subtracting the mean."),
    (lambda x, e: _centred(x) / (_square(x) + e).sqrt(), "It divides by the RMS of the uncentred input."),
    (lambda x, e: x / (_square(x) * x.size(-1) + e).sqrt(), "The squares are summed, not averaged."),
    (lambda x, e: _centred(x) / (_square(_centred(x)) + e), "It divides by the variance, with no root."),
    (lambda x, e: x / (_square(x) + e), "It divides by the mean square, with no root."),
    (lambda x, e: x * (_square(x) + e).sqrt(), "It multiplies by the RMS, where it must divide."),
    (lambda x, e: x / (x.abs().mean(-1, keepdim=True) + e), "It divides by the mean magnitude, not by the RMS."),
    (lambda x, e: x / (x.mean(-1, keepdim=True).square() + e).sqrt(), "It squares the mean, not each feature."),
]


def _mistake(x: Tensor, out: Tensor, family: str, eps: float) -> str:
    """The known mistake that gives this output."""
    for (mistake, cause), e in itertools.product(MISTAKES, dict.fromkeys((eps, 1e-5, 1e-6, 1e-8))):
        if mistake is not FAMILIES[family] and holds(out, partial(_evaluated, mistake, x, e), out.dtype):
            return cause
    return ""


def neutral_settings(subject: Subject) -> list[dict[nn.Parameter, Tensor | float]]:
    """Ways to turn gain and shift off. A gain may be stored as itself or as its distance from 1."""
    named = weights(subject.obj)
    choices = [(0.0,) if says("shift", name) else (1.0, 0.0) for name in named]
    return [
        dict(zip(named.values(), values, strict=True)) for values in itertools.islice(itertools.product(*choices), 8)
    ]


def _best_reading(subject: Subject, inputs: Inputs, width: int) -> tuple[dict[nn.Parameter, Tensor | float], str]:
    x = inputs.x.unflatten(-1, (-1, width))
    errors: dict[tuple[int, str], float] = {}
    settings = neutral_settings(subject)
    for index, values in enumerate(settings):
        with set_to(values):
            out = subject(inputs).unflatten(-1, (-1, width))
        errors |= {
            (index, family): gap(out, FAMILIES[family](x, 0.0)).mean().item() + 1e3 * (not out.any())
            for family in families(subject)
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
    width = group_width(subject, inputs)
    neutral, family = _best_reading(subject, inputs, width)
    stated = [
        v for name, v in attributes(subject.obj).items() if role("constructor", name) == "eps" and isinstance(v, float)
    ]
    eps = next(iter(stated), subject.facts.get("eps", 1e-5)) or 1e-12
    tiny = math.sqrt(eps) / 30 if subject.dtype.itemsize >= 4 else 1.0

    def run(x: Tensor) -> tuple[Tensor, Tensor]:
        with set_to(neutral):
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
        far, what = "near" in when, f"{when}, {{place}} differs from the {family} norm"
        with because(CANCELLATION if far else partial(_mistake, x, out, family, eps)):
            size = FAR if far else 1e2 * (family == "cosine")
            expect_formula(out, partial(_evaluated, FAMILIES[family], x, fitted), what, subject.dtype, magnitude=size)
    with because("No eps guards the division."):
        expect_finite(run(torch.zeros_like(inputs.x))[1], "On an input of zeros")


def _evaluated(statistic: Statistic, x: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    return statistic(x.to(dtype), eps)
