"""Measurements on one attention site, made by replaying it with chosen numbers."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .graph import Node, Values
from .norms import norms_in
from .sites import Site
from .tolerance import MULTIPLE, widened

STEP = 1 / 8  # small enough to stay on the straight part of a soft cap
DIGITS = 1e-3  # a scale is printed, and so declared, to four digits
MASKED = 1e3  # a score or bias of this size was put there by a mask


@dataclass(frozen=True)
class Scale:
    factor: float
    error: float

    def near(self, factor: float) -> bool:
        """Within its error, or the digits that are printed."""
        return math.isclose(self.factor, factor, rel_tol=DIGITS, abs_tol=MULTIPLE * self.error)


def visible(logits: Tensor) -> Tensor:
    """The entries that no mask has pushed out of range."""
    return logits.abs() < MASKED


def measure_scale(site: Site) -> Scale | None:
    """With every query and key feature set to c, a score is factor * d * c^2 plus terms of lower degree.

    That holds wherever the factor is applied, and rotation leaves it true on the diagonal. Second differences in c
    give the factor twice over, and so its error. None if the scores are not quadratic in c, as under cosine attention,
    or if the factor is learned.
    """
    origins = _past_adapters(site, site.origin(site.queries, site.keys))
    if any(node.name == "normalize" for node in origins) or _learns_scale(site, origins):
        return None

    def logits_with(c: float) -> Tensor:
        return widened(site.trace.replay(site.logits, {node: torch.full_like(node.value, c) for node in origins}))

    logits = torch.stack([logits_with(i * STEP) for i in range(4)])
    logits = logits[:, visible(logits).all(0)]
    if not logits.numel():
        return None
    unit = STEP**2 * site.head_width
    factors = logits.diff(n=2, dim=0) * site.log_base / (2 * unit)
    first, second = factors[:, factors[0].abs().argmax()].tolist()
    rounding = torch.finfo(site.logits.value.dtype).eps * logits[-1].abs().max().item() / unit
    # Queries and keys in 16 bits may be rounded, as by a rotation, before a float32 product. That costs up to 2 eps.
    of_operands = 2 * max(torch.finfo(node.value.dtype).eps for node in origins) * abs(first) / MULTIPLE
    error = abs(first - second) + max(2 * rounding, of_operands)
    return Scale(first, error) if error < abs(first) / 10 else None


def _past_adapters(site: Site, origins: list[Node]) -> list[Node]:
    """The origins, with the sum in place of projections that are added up, as a LoRA adapter's is to its base's."""
    steps = [*site.steps_to(site.queries), *site.steps_to(site.keys)]
    for total in sorted(set(steps), key=lambda node: node.index):
        if not (total.does("addition") and len(total.live) == 2):
            continue
        left, right = ({origin for origin in origins if origin.passes_to(term)} for term in total.live)
        if left and right and not left & right:
            origins = [*(origin for origin in origins if origin not in left | right), total]
    return origins


def qk_norm_gain(site: Site) -> float:
    """The square of a constant above 1 by which both queries and keys are multiplied after their norms, or else 1.

    Such a constant is the norms' gain, fixed where it is more often learned.
    """
    gains = []
    for operand in (site.queries, site.keys):
        origins = site.origin(operand)
        norms = [norm.end for norm in norms_in(site.trace) if [norm.end] == origins]
        users = [node for norm in norms for node in site.trace.between(norm, operand)[:1]]
        gains += [node.args[-1] for node in users if node.does("multiplication") and type(node.args[-1]) is float]
    return gains[0] ** 2 if len(gains) == 2 and gains[0] == gains[1] > 1 else 1.0


def _learns_scale(site: Site, origins: list[Node]) -> bool:
    steps = [
        node
        for start in origins
        for node in site.trace.between(start, site.logits)
        if start.passes_to(node) or node in site.path
    ]
    scalings = [node for node in steps if node.does("multiplication", "division")]
    return any(factor.learned for node in scalings for factor in node.constants)


def gain_to(site: Site, score: float) -> float:
    """The raw product that makes a score of this size."""
    zero, one = site.logits_at(0.0), site.logits_at(1.0)
    slope = (one - zero)[visible(zero)].abs()
    return score / (slope.max().item() * site.log_base) if slope.numel() and slope.max() > 0 else score


def score_matrices(site: Site, replaced: Values) -> Tensor:
    """The raw products as (rows, queries, keys)."""
    raw = site.trace.replay(site.scores.node, replaced)
    ordered = raw.movedim((site.operands["queries"].lands, site.operands["keys"].lands), (-2, -1))
    return ordered.reshape(-1, *ordered.shape[-2:])
