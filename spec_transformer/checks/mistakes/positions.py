"""Wrong sinusoids and wrong rotations."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ...data.case import Case
from ...primitives.graph import Values
from ...primitives.sinusoids import USUAL_BASES, nearest_table
from ...primitives.sites import Site
from ...primitives.tolerance import gap, largest, widened
from ...subject import Subject

CLEARLY = 20  # a guess must fit this many times better than the right formula


def why_not_sinusoids(table: Tensor, base: float) -> str:
    if gap(table[:, 0:-1:2], table[:, 1::2]).max() == 0:
        return "Even and odd features hold the same wave; one must be the cosine."
    guesses = {  # (base, detune)
        f"The exponent is doubled: wavelengths grow as with base {base**2:g}, not {base:g}.": (base**2, 0.0),
        f"The exponent is halved: wavelengths grow as with base {base**0.5:g}, not {base:g}.": (base**0.5, 0.0),
        "All features have the same frequency: the exponent is 0, as after an integer division.": (1.0, 0.0),
        "Each cosine has its own frequency; it must share that of its sine.": (base, 0.5),
        "The exponent is doubled, and each cosine has its own frequency.": (base**2, 0.5),
        "The exponent has the wrong sign: frequencies rise from 1, where they must fall.": (1 / base, 0.0),
    }
    for other in (1e3, *USUAL_BASES):
        guesses[f"The base is {other:g}, not {base:g}. If that is meant, say --declare base={other:g}."] = other, 0.0

    def misfit(*spelling: float) -> float:
        return gap(nearest_table(table, *spelling), table).mean().item()

    best = min(guesses, key=lambda cause: misfit(*guesses[cause]))
    return best if misfit(*guesses[best]) < misfit(base) / CLEARLY else ""


def why_no_rotation(subject: Subject, case: Case) -> str:
    """Read the map at position 1 as a matrix: each pair of features must hold [[cos, -sin], [sin, cos]]."""
    inputs = subject.draw(replace(case, length=max(2, subject.lengths.least)))
    units = torch.eye(inputs.x.size(-1)).to(inputs.x)
    matrix = widened(torch.stack([subject(inputs.map(unit.expand_as))[0, 1, 0] for unit in units]))
    sines = matrix - matrix.diagonal().diag()
    first = int(sines.abs().amax(-1).argmax())
    second = int(sines[first].abs().argmax())
    forth, back = sines[first, second].item(), sines[second, first].item()
    if forth and not sines[second].any():
        return "Only one feature of each pair is mixed with the other."
    if (matrix.norm(dim=0) - 1).abs().max() > 1e-2:
        return ""
    if not math.isclose(abs(forth), abs(back), rel_tol=1e-2):
        return "The two features of a pair get different angles: angles and features are paired differently."
    return (
        "A minus sign is missing: both features of a pair get +sin, which is no rotation." if forth * back > 0 else ""
    )


def why_not_by_distance(site: Site, same: Values) -> str:
    """For an attention that rotates both its queries and its keys. `same` gives every token one of each."""
    queries = site.operands["queries"]
    lengths = site.trace.replay(queries.node, same).norm(dim=queries.summed, keepdim=True)
    if gap(lengths, lengths.narrow(queries.own, 0, 1)).max() > 1e-3 * largest(lengths):
        return "The map changes a query's length, so it is no rotation: a sign or the pairing of features is wrong."
    return "Queries and keys are each rotated, but not by the same angles."
