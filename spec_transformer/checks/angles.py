"""position.sinusoid: a rotary encoding turns each pair of features at its own frequency, by the formula."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..data.case import Case
from ..primitives.formula import Formula, expect_formula, holds
from ..primitives.probing import precise, sites_of
from ..primitives.signals import before_rotation, rotating, without_later_norms
from ..primitives.sinusoids import USUAL_BASES, angle_rounding
from ..primitives.sites import Site
from ..primitives.violation import Violation, because, require
from ..subject import Subject
from .needs import ROTARY, ROTATES_INSIDE, VISIBLE_SOFTMAX
from .registry import Need, check

OWN_ANGLES = Need(
    lambda subject: not subject.given_our_tables and subject.profile.value("base") != "free",
    "its angles are given or stretched",
)
# Where these do not hold, sinusoid.py gives the reason.
TURNS, TURNS_INSIDE = Need(ROTARY.holds), Need(ROTATES_INSIDE.holds)


@dataclass(frozen=True)
class Turned:
    """A vector of ones, rotated to each position. Sorting its features makes a comparison blind to their pairing."""

    ones: Tensor  # (1, T, D)

    def formula(self, base: float, width: int | None = None) -> Formula:
        """With only the first `width` features turned."""
        ones, at = torch.ones(self.ones.shape, dtype=torch.float64), torch.arange(self.ones.size(1))
        turned = reference.rotate(ones[..., :width], at, base)
        return torch.cat([turned, ones[..., turned.size(-1) :]], -1).sort().values.to

    def follows(self, base: float) -> bool:
        moved = int((self.ones[0] != 1).any(0).sum())
        widths = {None, 2 * max(1, math.ceil(moved / 2))}
        return any(holds(self.ones.sort().values, self.formula(base, width), **self.rounding) for width in widths)

    def expect(self, base: float) -> None:
        what = f"the rotation at {{place}} differs from that with base {base:g}"
        expect_formula(self.ones.sort().values, self.formula(base), what, **self.rounding)

    def mistake(self, base: float, stated: bool) -> str:
        """Where no base is stated, a small one may be meant."""
        guesses = {
            base**2: "The frequencies' exponent is doubled.",
            1.0: "All pairs turn at one frequency: the exponent is 0, as after an integer division.",
        }
        if stated:
            guesses[math.sqrt(base)] = "The frequencies' exponent is halved."
        return next((cause for other, cause in guesses.items() if self.follows(other)), "")

    @property
    def rounding(self) -> dict[str, Any]:
        return angle_rounding(self.ones, self.ones.size(1))


@check("position.sinusoid", TURNS, OWN_ANGLES, most=2)
def rotary_angles(subject: Subject, case: Case) -> None:
    require(case.length > 1, "position 0 is not turned")
    turned = Turned(subject(subject.draw(case).map(torch.ones_like))[:1, :, 0])
    bases = [subject.profile.value("base")] if "base" in subject.profile else USUAL_BASES
    if not any(map(turned.follows, bases)):
        try:
            turned.expect(bases[0])
        except Violation as violation:
            violation.cause = turned.mistake(bases[0], stated=True)
            if not violation.cause:
                violation.seen += " If its frequencies are stretched on purpose, say --declare base=free."
            raise


@check("position.sinusoid", TURNS_INSIDE, VISIBLE_SOFTMAX, OWN_ANGLES, structural=True)
def inner_rotary_angles(subject: Subject, case: Case) -> None:
    """Models stretch their frequencies in many ways, and differently by layer. Only a known mistake is a fault."""
    base, known = subject.profile.value("base", USUAL_BASES[0]), 0
    for site in rotating(sites_of(precise(subject), case)):
        turned = _turned_queries(site)
        if any(map(turned.follows, (base, *USUAL_BASES))):
            known += 1
        elif cause := turned.mistake(base, stated="base" in subject.profile):
            with because(cause, part=site.softmax.module, spreads=False):
                turned.expect(base)
    require(known, "its frequencies follow no formula that is known")


def _turned_queries(site: Site) -> Turned:
    """Of the first sample and head, without any factor that the queries get."""
    queries = site.operands["queries"]
    ones = {node: torch.ones_like(node.value) for node in before_rotation(site, queries.node)}
    out = site.trace.replay(queries.node, without_later_norms(site, ones))
    rows = out.movedim((queries.own, queries.summed), (-2, -1))
    first = rows.reshape(-1, *rows.shape[-2:])[:1]
    require(first.size(-1) % 2 == 0, "its heads have an odd width")
    return Turned(first / first[0, 0, 0])
