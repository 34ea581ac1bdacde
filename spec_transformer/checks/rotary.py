"""position: rotary encoding is a true rotation, and scores depend on distance alone."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .. import reference
from ..data.case import Case
from ..primitives.agreement import compare
from ..primitives.formula import Formula, expect_formula, holds
from ..primitives.probing import precise, sites_of
from ..primitives.scores import same_at_every_position, score_matrices
from ..primitives.signals import rotates, varies
from ..primitives.sites import Site
from ..primitives.tolerance import gap, largest
from ..primitives.trace import Node
from ..primitives.violation import Violation, because
from ..subject import Subject
from .draws import generator
from .needs import INNER
from .position import alike_tokens, encodes
from .registry import Need, check, require
from .sinusoid import USUAL_BASES, angle_rounding

FAR = 1500  # an offset at which angles in 16 bits are lost
ROTARY = Need("it has no rotary encoding", encodes("rotary"))
OWN_ANGLES = Need(
    "its angles are given or stretched",
    lambda s: s.profile.value("tables", "from").startswith("from") and s.profile.value("base") != "free",
)


@check("position.sinusoid", ROTARY, OWN_ANGLES, most=2)
def rotary_angles(subject: Subject, case: Case) -> None:
    """Sorting the features of a rotated vector of ones makes the comparison blind to their pairing."""
    require(case.length > 1, "position 0 is not turned")
    out = subject(subject.draw(case).map(torch.ones_like))[:1, :, 0]
    turned = max(2, (int((out[0] != 1).any(0).sum()) + 1) // 2 * 2)
    bases = [subject.profile.value("base")] if "base" in subject.profile else USUAL_BASES
    seen, rounding = out.sort().values, angle_rounding(out, case.length)

    def formula(base: float, width: int = out.size(-1)) -> Formula:
        ones, at = torch.ones_like(out, dtype=torch.float64), torch.arange(case.length, device=out.device)
        return torch.cat([reference.rotate(ones[..., :width], at, base), ones[..., width:]], -1).sort().values.to

    if any(holds(seen, formula(base, width), *rounding) for base in bases for width in {out.size(-1), turned}):
        return
    try:
        what = f"the rotation at {{place}} differs from that with base {bases[0]:g}"
        expect_formula(seen, formula(bases[0]), what, *rounding)
    except Violation as violation:
        guesses = {"doubled": bases[0] ** 2, "halved": bases[0] ** 0.5}
        if how := next((how for how, base in guesses.items() if holds(seen, formula(base), *rounding)), None):
            violation.cause = f"The frequencies' exponent is {how}."
        else:
            violation.seen += " If its frequencies are stretched on purpose, say --declare base=free."
        raise


def _expect_by_distance(scores: Tensor, reach: float, dtype: torch.dtype) -> None:
    """`scores` is (rows, queries, keys), and `reach` the size of the angles whose rounding they carry."""
    what = "moving a query and a key one position on changed their score"
    narrow = torch.finfo(dtype if dtype.itemsize < 8 else torch.float32).eps
    compare(
        scores[:, 1:, 1:].flatten(),
        scores[:, :-1, :-1].flatten(),
        what,
        dtype,
        lambda: largest(scores) * max(narrow, torch.finfo(torch.float32).eps * reach),
    )


@check("position.relative", ROTARY)
def relative(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no distance")
    far = case.option % 3 == 2 and subject.cache is not None and subject.lengths.most > FAR + case.length
    inputs = replace(alike_tokens(subject.draw(replace(case, batch=subject.fixed.get("batch", 1)))), offset=FAR * far)
    out = subject(inputs)[0].double()  # (T, H, D)
    lengths = out.norm(dim=-1)[None]
    if not subject.facts.get("stretched"):
        with because(lambda: _why_no_rotation(subject, case)):
            expect_formula(
                lengths,
                lambda dtype: inputs.x[:1].double().norm(dim=-1).repeat(1, 1, out.size(1) // inputs.x.size(2)),
                "the length of the vector at {place} changed",
                subject.dtype if subject.dtype.itemsize < 8 else torch.float32,
            )
    halves = dict(zip(("queries", "keys"), out.chunk(2, dim=1), strict=False)) if out.size(1) > inputs.x.size(2) else {}
    still = [name for name, half in halves.items() if torch.equal(half, half[:1].expand_as(half))]
    with because(
        f"The {still[0]} are not rotated."
        if still
        else "Queries and keys are turned by different angles." * bool(halves)
    ):
        _expect_by_distance(
            torch.einsum("qhd,kgd->hgqk", out, out).flatten(0, 1), inputs.offset + case.length, subject.dtype
        )


def _why_no_rotation(subject: Subject, case: Case) -> str:
    """Read the map at position 1 as a matrix: each pair of features must hold [[cos, -sin], [sin, cos]]."""
    inputs = subject.draw(replace(case, length=max(2, subject.lengths.least)))
    units = torch.eye(inputs.x.size(-1)).to(inputs.x)
    matrix = torch.stack([subject(inputs.map(unit.expand_as))[0, 1, 0] for unit in units]).double()
    across = matrix - matrix.diagonal().diag()
    first = int(across.abs().amax(-1).argmax())
    second = int(across[first].abs().argmax())
    forth, back = across[first, second].item(), across[second, first].item()
    if abs(back) < abs(forth) / 1e4 and not across[second].any():
        return "Only one feature of each pair is mixed with the other."
    if gap(matrix.norm(dim=0), torch.ones(1).to(matrix)).max() > 1e-2:
        return ""
    if not math.isclose(abs(forth), abs(back), rel_tol=1e-2):
        return "The two features of a pair get different angles: angles and features are paired differently."
    return "A minus sign is missing: both features of a pair get +sin, which is no rotation." * (forth * back > 0)


@check("position.relative", Need("it has no rotary encoding", encodes("bias")))
def bias_by_distance(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no distance")
    _expect_by_distance(subject(subject.draw(case))[0].transpose(0, 1), 0, subject.dtype)


@check(
    "position.relative",
    INNER,
    Need(
        "it has no rotary encoding",
        lambda s: s.profile.value("position") == "rotary" and s.profile.value("input") != "image",
    ),
    structural=True,
)
def inner_relative(subject: Subject, case: Case) -> None:
    """Every token is given the same query and key. Their scores must then depend on distance, and on distance alone."""
    turning = [
        site
        for site in sites_of(precise(subject), case)
        if not (site.cross or site.displaced(site.queries))
        and (rotates(site, site.queries) or rotates(site, site.keys))
    ]
    if not turning and subject.profile.stated("position"):
        raise Violation("Neither queries nor keys are rotated.", part="")
    require(turning, "it has no rotary encoding")
    compared = 0
    for site in turning:
        same = same_at_every_position(site, generator(case))
        scores = score_matrices(site, same)[..., : case.length]
        if scores.size(1) != scores.size(2):
            continue
        compared += 1
        still = [name for name, node in (("queries", site.queries), ("keys", site.keys)) if not rotates(site, node)]
        if not any(varies(matrix) for matrix in (scores / largest(scores)).round(decimals=4)):
            raise site.violation(
                "Equal tokens get the same score at every distance.",
                "The rotation runs along another axis, or is given one position for all.",
                at=site.scores.node,
            )
        try:
            _expect_by_distance(scores, case.length, scores.dtype)
        except Violation as violation:
            cause = f"The {still[0]} are not rotated." if still else _uneven(site, same)
            raise site.violation(violation.seen, cause, at=site.scores.node) from None
    require(compared, "its tokens are regrouped into blocks before attention")


def _uneven(site: Site, same: dict[Node, Tensor]) -> str:
    lengths = site.trace.replay(site.queries, same).norm(dim=site.scores.summed(site.query_side), keepdim=True)
    if gap(lengths, lengths.narrow(site.scores.own(site.query_side), 0, 1)).max() > 1e-3 * largest(lengths):
        return "The map changes a query's length, so it is no rotation: a sign or the pairing of features is wrong."
    return "Queries and keys are each rotated, but not by the same angles."
