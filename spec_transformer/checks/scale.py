"""attention.scale: the factor on q.k."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.probing import sites_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import measure_scale
from ..primitives.tolerance import MULTIPLE
from ..primitives.violation import Violation
from ..subject import Subject
from .needs import INNER, PLAIN_FUNCTION
from .oracle import expected_scale, oracle
from .registry import Need, check, require

DIGITS = 1e-3  # a scale is printed, and so declared, to four digits
SCALED = Need("its scale is learned or free", lambda subject: subject.profile.value("scale") != "free")
SPELLINGS = {"1/sqrt({})": -0.5, "1/{}": -1, "sqrt({})": 0.5, "{}": 1, "1/{}^(1/4)": -0.25, "1/{}^2": -2}


def wrong_scale(subject: Subject, case: Case, factor: float, head_width: int, error: float) -> tuple[str, str]:
    """What was seen, and the cause."""
    sizes = {
        "": head_width,
        ", from the model's width": subject.facts.get("width") or subject.stream.width,
        ", from the number of heads": case.heads if subject.headed else subject.facts.get("heads"),
        ", from the length": case.length,
    }
    fits = (
        spelling.format(size) + origin
        for spelling, power in SPELLINGS.items()
        for origin, size in sizes.items()
        if size and math.isclose(size**power, factor, rel_tol=DIGITS, abs_tol=MULTIPLE * error)
    )
    how = "not scaled" if math.isclose(factor, 1, rel_tol=DIGITS) else f"scaled by {next(fits, f'{factor:.4g}')}"
    declaration = "1/d" if math.isclose(factor, 1 / head_width, rel_tol=DIGITS) else f"{factor:.4g}"
    return (
        f"Scores are {factor:.4g} times q.k, and should be {expected_scale(subject, head_width):.4g} times.",
        f"Scores are {how}; the head width is {head_width}. If that is meant, say --declare scale={declaration}.",
    )


def _centred(x: Tensor, usable: Tensor) -> Tensor:
    """Less each row's mean over its usable entries, which a softmax does not see."""
    x = x.where(usable, 0.0)
    return (x - x.sum(-1, keepdim=True) / usable.sum(-1, keepdim=True).clamp(min=1)) * usable


@check("attention.scale", PLAIN_FUNCTION, SCALED)
def scale(subject: Subject, case: Case) -> None:
    """The factor that best explains the weights is the expected one."""
    require(case.length > 1, "one key has weight 1 at any scale")
    inputs = subject.draw(case)
    expected = oracle(subject, inputs)
    if expected.agrees(subject, subject(inputs)):
        return
    gentle = replace(inputs, x=inputs.x / case.width)
    q, k, _ = oracle(subject, gentle).operands(torch.float64)
    logs = recovered_weights(subject, gentle).double().log() - (0 if expected.bias is None else expected.bias)
    usable = expected.allowed & logs.isfinite()
    dots, logs = _centred(q @ k.mT, usable), _centred(logs, usable)
    factor = ((dots * logs).sum() / dots.square().sum()).item()
    error = ((logs - factor * dots).norm() / dots.norm()).item()
    require(error < abs(factor) / 4, "its weights are no softmax of q.k")
    if math.isclose(factor, expected.scale, rel_tol=DIGITS, abs_tol=MULTIPLE * error):
        return
    raise Violation(*wrong_scale(subject, case, factor, case.width, error), part="")


@check("attention.scale", INNER, SCALED, structural=True)
def inner_scale(subject: Subject, case: Case) -> None:
    measured = [(site, found) for site in sites_of(subject, case) if (found := measure_scale(site))]
    require(measured, "its scale is learned, or its scores are cosines")
    for site, found in measured:
        wanted = expected_scale(subject, site.head_width)
        typed = DIGITS * wanted * isinstance(subject.profile.value("scale"), float)
        if abs(found.factor - wanted) > MULTIPLE * found.error + typed:
            raise site.violation(
                *wrong_scale(subject, case, found.factor, site.head_width, found.error), at=site.scores.node
            )
