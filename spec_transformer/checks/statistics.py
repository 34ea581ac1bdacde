"""norm.statistics: the formula, on ordinary inputs, tiny ones, and ones far from zero."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from .. import reference
from ..data.case import Case
from ..data.names import role, says
from ..primitives.formula import expect_finite, expect_formula
from ..primitives.graph import Replayed
from ..primitives.norms import LARGEST_EPS
from ..primitives.sublayers import norms_with_formula
from ..primitives.tolerance import gap, widened
from ..primitives.violation import because, require
from ..subject import Inputs, Subject
from ..subject.copies import set_to
from ..subject.modules import attributes, type_name, weights
from .mistakes.norms import Statistic, centred, evaluated, known_mistake
from .needs import HAS_NORM
from .registry import Need, check

FAMILIES: dict[str, Statistic] = {
    "layer": reference.layer_norm,
    "rms": reference.rms_norm,
    "cosine": lambda x, eps: x / (x.square().sum(-1, keepdim=True) + eps * x.size(-1)).sqrt(),
}
FAR_MEAN = 1e3  # a mean at which E[x^2] - E[x]^2 has lost the variance in float32
USUAL_SORT = Need(
    lambda subject: subject.stated_of("", "norm") != "other", "its norm is declared to be of another sort"
)


def families(subject: Subject) -> list[str]:
    """The formulas that it may follow. A part has only its name, and with no shift a LayerNorm may be an RMSNorm."""
    name, held = type_name(subject.obj), weights(subject.obj)
    stated = subject.profile.value("norm", "rms" if says("rms", name) else None)
    if stated in ("layer", "rms"):
        return [stated]
    if stated is None and says("layer_norm", name):
        return ["layer", "rms"] if held and not says("shift", *held) else ["layer"]
    return list(FAMILIES)


def group_width(subject: Subject, inputs: Inputs) -> int:
    """How many features share their statistics: all, or in a part one head's or one group's."""
    width = inputs.x.size(-1)
    if not subject.path:
        return width
    bumped = replace(inputs, x=inputs.x + 3 * (torch.arange(width) == 0).to(inputs.x))
    shared = int(gap(subject(bumped), subject(inputs)).amax((0, 1)).count_nonzero())
    return shared if shared > 1 and width % shared == 0 else width


@dataclass(frozen=True)
class Bare:
    """A norm with its gain and shift turned off. Its features come in groups that share their statistics."""

    subject: Subject
    neutral: dict[nn.Parameter, Tensor | float]
    width: int

    def grouped(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.width))

    def __call__(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The input and the output."""
        with set_to(self.neutral):
            return self.grouped(inputs.x), self.grouped(self.subject(inputs))


@check("norm.statistics", HAS_NORM, USUAL_SORT, on=norms_with_formula, most=2)
def statistics(subject: Subject, case: Case) -> None:
    """Where eps stands shows only on inputs near its root. Any small eps is accepted, if it is inside the root."""
    require(not says("gated", type_name(subject.obj)), "a gate is part of its formula")
    inputs = subject.draw(case).map(lambda t: t + 0.5)
    bare, family = _best_reading(subject, inputs)
    require(family != "cosine" or not isinstance(subject.obj, Replayed), "it only brings a vector to length 1")
    stated = _stated_eps(subject)
    tiny = math.sqrt(stated) / 30
    eps = stated if subject.half else _fitted_eps(*bare(inputs.scaled(tiny)), family)

    def expect(given: Inputs, when: str, magnitude: float = 0.0, cause: Callable[[], str] | str = "") -> None:
        x, out = bare(given)
        with because(cause or partial(known_mistake, x, out, FAMILIES[family], stated)):
            what = f"{when}, {{place}} differs from the {family} norm"
            expect_formula(out, partial(evaluated, FAMILIES[family], x, eps), what, subject.dtype, magnitude=magnitude)

    expect(inputs, "on ordinary inputs", magnitude=100.0 if family == "cosine" else 0.0)  # its eps may be a clamp
    if not subject.half and family != "cosine":
        for size in (10 * tiny, 100 * tiny):
            expect(inputs.scaled(size), f"on inputs of size {size:.0e}")
        cancellation = "The variance is lost to cancellation, as in E[x^2] - E[x]^2."
        expect(inputs.map(lambda t: t + FAR_MEAN), f"on inputs near {FAR_MEAN:.0f}", FAR_MEAN, cancellation)
    with because("No eps guards the division."):
        expect_finite(bare(inputs.scaled(0))[1], "On an input of zeros")


def _best_reading(subject: Subject, inputs: Inputs) -> tuple[Bare, str]:
    """The neutral weights and the family that come closest. A gain may be stored as its distance from 1."""
    named, width = weights(subject.obj), group_width(subject, inputs)
    choices = [(0.0,) if says("shift", name) else (1.0, 0.0) for name in named]
    readings = []
    for values in itertools.islice(itertools.product(*choices), 8):
        bare = Bare(subject, dict(zip(named.values(), values, strict=True)), width)
        x, out = bare(inputs)
        for family in families(subject):
            silent, error = not out.any(), gap(out, FAMILIES[family](x, 0.0)).mean().item()
            readings.append(((silent, error), bare, family))
    return min(readings, key=lambda reading: reading[0])[1:]


def _stated_eps(subject: Subject) -> float:
    held = [value for name, value in attributes(subject.obj).items() if role("constructor", name) == "eps"]
    return next((eps for eps in held if isinstance(eps, float)), subject.facts.get("eps", 1e-5)) or 1e-12


def _fitted_eps(x: Tensor, out: Tensor, family: str) -> float:
    """Solves mean(out^2) = variance / (variance + eps)."""
    x, out = widened(x), widened(out)
    variance = (centred(x) if family == "layer" else x).square().mean(-1)
    power = out.square().sum(-1) if family == "cosine" else out.square().mean(-1)
    return (variance * (1 / power - 1)).nan_to_num(0, 0).median().clamp(0, LARGEST_EPS).item()
