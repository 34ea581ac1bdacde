"""attention.scale: the factor on q.k."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.oracle import expected_scale, oracle
from ..primitives.probing import sites_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import DIGITS, Scale, measure_scale, qk_norm_gain
from ..primitives.signals import rotary_tables
from ..primitives.sites import Site
from ..primitives.tolerance import MULTIPLE, largest, widened
from ..primitives.violation import Violation, require, required
from ..subject import Inputs, Subject
from .mistakes.scales import wrong_scale
from .needs import PLAIN_FUNCTION, VISIBLE_SOFTMAX
from .registry import Need, check

SCALED = Need(lambda subject: subject.profile.value("scale") != "free", "its scale is learned or free")


@check("attention.scale", PLAIN_FUNCTION, SCALED)
def scale(subject: Subject, case: Case) -> None:
    """The output is the reference's, or at least the factor that best explains the weights is the expected one."""
    require(case.length > 1, "one key has weight 1 at any scale")
    inputs = subject.draw(case)
    expected = oracle(subject, inputs)
    if not expected.agrees(subject, subject(inputs)):
        fitted = _fitted_scale(subject, replace(inputs, x=inputs.x / case.width))
        require(fitted.error < abs(fitted.factor) / 4, "its weights are no softmax of q.k")
        if not fitted.near(expected.scale):
            raise Violation(*wrong_scale(subject, case, fitted, case.width, expected.scale), part="")


def _fitted_scale(subject: Subject, inputs: Inputs) -> Scale:
    """The slope of the weights' logarithms against q.k, by least squares."""
    expected = oracle(subject, inputs)
    q, k, _ = expected.operands(torch.float64)
    logs = widened(recovered_weights(subject, inputs)).log() - (0 if expected.bias is None else expected.bias)
    usable = expected.allowed & logs.isfinite()
    dots, logs = _centred(q @ k.mT, usable), _centred(logs, usable)
    factor = ((dots * logs).sum() / dots.square().sum()).item()
    return Scale(factor, error=((logs - factor * dots).norm() / dots.norm()).item())


def _centred(x: Tensor, usable: Tensor) -> Tensor:
    """Less each row's mean over its usable entries, which a softmax does not see."""
    x = x.where(usable, 0.0)
    return (x - x.sum(-1, keepdim=True) / usable.sum(-1, keepdim=True).clamp(min=1)) * usable


@check("attention.scale", VISIBLE_SOFTMAX, SCALED, structural=True)
def inner_scale(subject: Subject, case: Case) -> None:
    measured = [(site, found) for site in sites_of(subject, case) if (found := measure_scale(site))]
    typed = DIGITS if isinstance(subject.profile.value("scale"), float) else 0.0
    for site, found in required(measured, "its scale is learned, or its scores are cosines"):
        width = site.model_head_width
        wanted = expected_scale(subject, width, site.softmax.module)
        gains = [1.0, qk_norm_gain(site), *_yarn_gains(subject, site)]
        if all(abs(found.factor / gain - wanted) > MULTIPLE * found.error + typed * wanted for gain in gains):
            raise site.violation(*wrong_scale(subject, case, found, width, wanted), at=site.scores.node)


def _yarn_gains(subject: Subject, site: Site) -> list[float]:
    """With its frequencies stretched by s, YaRN multiplies both queries and keys by 0.1 ln(s) + 1.

    Where no s is stated, the factor is read off the rotary table.
    """
    gains = [0.1 * math.log(factor) + 1 for factor in subject.facts.get("stretch_factors", ())]
    if not gains:
        gains = [peak for table in rotary_tables(site, site.queries) if (peak := largest(table.value)) > 1]
    return [gain**2 for gain in gains]
