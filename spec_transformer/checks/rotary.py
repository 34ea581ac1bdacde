"""position.relative: rotary encoding is a true rotation, and scores depend on distance alone."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import compare
from ..primitives.draws import generator
from ..primitives.formula import expect_formula
from ..primitives.probing import precise, sites_of
from ..primitives.scores import score_matrices
from ..primitives.signals import rotates, rotating, same_at_every_position, varies
from ..primitives.sites import Site
from ..primitives.tolerance import largest, widened
from ..primitives.violation import Violation, because, require, required
from ..subject import Subject
from .mistakes.positions import why_no_rotation, why_not_by_distance
from .needs import NO_ROTARY, ROTARY, ROTATES_INSIDE, VISIBLE_SOFTMAX, encodes
from .registry import Need, check

FAR_OFFSET = 1500  # an offset at which angles in 16 bits are lost
BIAS = Need(lambda subject: encodes(subject, "bias"), NO_ROTARY)


@check("position.relative", ROTARY)
def relative(subject: Subject, case: Case) -> None:
    """Equal tokens keep their length at every position, and their products depend on distance alone."""
    require(case.length > 1, "one position has no distance")
    far = case.option % 3 == 2 and subject.cache is not None and subject.lengths.most > FAR_OFFSET + case.length
    inputs = subject.draw(replace(case, batch=subject.fixed.get("batch", 1))).repeating_first_token()
    inputs = replace(inputs, offset=FAR_OFFSET if far else 0)
    out = widened(subject(inputs)[0])  # (T, H, D), with the keys' heads behind the queries' if it returns both
    rotated = out.split(inputs.x.size(2), dim=1)
    if not subject.facts.get("stretched"):
        due = widened(inputs.x[:1]).norm(dim=-1).repeat(1, 1, len(rotated))
        with because(lambda: why_no_rotation(subject, case)):
            what = "the length of the vector at {place} changed"
            expect_formula(out.norm(dim=-1)[None], lambda dtype: due, what, _no_wider_than_float32(subject.dtype))
    with because(lambda: _unequal_treatment(rotated)):
        scores = torch.einsum("qhd,kgd->hgqk", out, out).flatten(0, 1)
        _expect_by_distance(scores, inputs.offset + case.length, subject.dtype)


def _unequal_treatment(rotated: tuple[Tensor, ...]) -> str:
    if len(rotated) < 2:
        return ""
    for name, vectors in zip(("queries", "keys"), rotated, strict=False):
        if torch.equal(vectors, vectors[:1].expand_as(vectors)):
            return f"The {name} are not rotated."
    return "Queries and keys are turned by different angles."


@check("position.relative", BIAS)
def bias_by_distance(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no distance")
    _expect_by_distance(subject(subject.draw(case))[0].transpose(0, 1), 0, subject.dtype)


@check("position.relative", VISIBLE_SOFTMAX, ROTATES_INSIDE, structural=True)
def inner_relative(subject: Subject, case: Case) -> None:
    """Every token is given the same query and key. Their scores must then depend on distance, and on distance alone."""
    turning = rotating(sites_of(precise(subject), case))
    if not turning and subject.profile.stated("position"):
        raise Violation("Neither queries nor keys are rotated.", part="")
    compared = [_expect_relative_at(site, case) for site in required(turning, NO_ROTARY)]
    require(any(compared), "its tokens are regrouped into blocks before attention")


def _expect_relative_at(site: Site, case: Case) -> bool:
    """Returns whether its scores could be compared."""
    same = same_at_every_position(site, generator(case))
    scores = score_matrices(site, same)[..., : case.length]
    if scores.size(1) != scores.size(2):
        return False
    if not any(varies(matrix) for matrix in (scores / largest(scores)).round(decimals=4)):
        cause = "The rotation runs along another axis, or is given one position for all."
        raise site.violation("Equal tokens get the same score at every distance.", cause, at=site.scores.node)
    try:
        _expect_by_distance(scores, case.length, scores.dtype)
    except Violation as violation:
        still = [name for name in ("queries", "keys") if not rotates(site, site.operands[name].node)]
        cause = f"The {still[0]} are not rotated." if still else why_not_by_distance(site, same)
        raise site.violation(violation.seen, cause, at=site.scores.node) from None
    return True


def _expect_by_distance(scores: Tensor, reach: float, dtype: torch.dtype) -> None:
    """`scores` is (rows, queries, keys), and `reach` the size of the angles whose rounding they carry."""
    eps = max(torch.finfo(_no_wider_than_float32(dtype)).eps, torch.finfo(torch.float32).eps * reach)
    what = "moving a query and a key one position on changed their score"
    compare(scores[:, 1:, 1:].flatten(), scores[:, :-1, :-1].flatten(), what, dtype, lambda: largest(scores) * eps)


def _no_wider_than_float32(dtype: torch.dtype) -> torch.dtype:
    """Angles are made in float32, even by code that runs in float64."""
    return torch.float32 if dtype == torch.float64 else dtype
