"""Measurements on one attention site, made by replaying it with chosen numbers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .sites import Site, between
from .trace import Node

STEP = 1 / 8  # small enough to stay on the straight part of a soft cap


@dataclass(frozen=True)
class Scale:
    factor: float
    error: float


def visible(logits: Tensor) -> Tensor:
    """The entries that no mask has pushed out of range."""
    return logits.abs() < 1e3


def measure_scale(site: Site) -> Scale | None:
    """With every query and key feature set to c, a score is factor * d * c^2 plus terms of lower degree.

    That holds wherever the factor is applied, and rotation leaves it true on the diagonal. None if the scores are not
    quadratic in c, as under cosine attention, or if the factor is learned.
    """
    origins = [*site.origin(site.queries), *site.origin(site.keys)]
    steps = [
        node
        for start in origins
        for node in between(site.trace, start, site.logits)
        if node.free & start.bit or node in site.path
    ]
    scaling = [
        p for node in steps if "mul" in node.name or "div" in node.name for p in node.parents if not node.product
    ]
    if any(node.name == "normalize" for node in origins) or any(p.learned and not p.sources for p in scaling):
        return None
    logits = [
        site.trace.replay(site.logits, {node: torch.full_like(node.value, i * STEP) for node in origins}).double()
        for i in range(4)
    ]
    shown = torch.stack([visible(each) for each in logits]).all(0)
    if not shown.any():
        return None
    bends = [
        (a - 2 * b + c)[shown] * site.log_base / (2 * STEP**2 * site.head_width) for a, b, c in (logits[:3], logits[1:])
    ]
    top = bends[0].abs().argmax()
    first, second = bends[0][top].item(), bends[1][top].item()
    rounding = (
        torch.finfo(site.logits.value.dtype).eps * logits[3][shown].abs().max().item() / (STEP**2 * site.head_width)
    )
    error = abs(first - second) + 2 * rounding
    return Scale(first, error) if error < abs(first) / 10 else None


def logits_at(site: Site, product: float) -> Tensor:
    """What the softmax would get, were every product of a query and a key this number."""
    return with_scores(site, torch.full_like(site.scores.node.value, product), site.logits)


def gain_to(site: Site, score: float) -> float:
    """The raw product that makes a score of this size."""
    zero, one = logits_at(site, 0.0), logits_at(site, 1.0)
    slope = (one - zero)[visible(zero)].abs()
    return score / (slope.max().item() * site.log_base) if slope.numel() and slope.max() > 0 else score


def with_scores(site: Site, raw: Tensor, target: Node | None = None) -> Tensor:
    """The weights, or another later tensor, had the product of queries and keys been `raw`."""
    return site.trace.replay(target or site.weights, {site.scores.node: raw})


def same_at_every_position(site: Site, generator: torch.Generator) -> dict[Node, Tensor]:
    """Replacements that give every token one query and one key, before any rotation."""
    origins = [*site.origin(site.queries), *site.origin(site.keys)]
    return {
        node: torch.randn(node.value.size(-1), generator=generator).to(node.value).expand_as(node.value)
        for node in origins
    }


def score_matrices(site: Site, replaced: dict[Node, Tensor]) -> Tensor:
    """The raw products as (rows, queries, keys)."""
    raw = site.trace.replay(site.scores.node, replaced)
    axes = site.scores.in_result(site.query_side), site.scores.in_result(1 - site.query_side)
    ordered = raw.movedim(axes, (-2, -1))
    return ordered.reshape(-1, *ordered.shape[-2:])
