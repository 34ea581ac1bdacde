"""position.sinusoid: a fixed table follows its formula."""

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.formula import expect_formula
from ..primitives.probing import sites_in, trace_of
from ..primitives.signals import added_tables
from ..primitives.sinusoids import USUAL_BASES, angle_rounding, nearest_table
from ..primitives.tolerance import largest
from ..primitives.violation import because, noting, require, required
from ..subject import Subject
from ..subject.layouts import Axes
from ..subject.modules import weights
from .mistakes.positions import why_not_sinusoids
from .needs import encodes
from .registry import Need, check

NO_TABLE = "it has no sinusoidal table"


def _is_table(subject: Subject) -> bool:
    return encodes(subject, "sinusoid") and not weights(subject.obj)


def _may_add_table(subject: Subject) -> bool:
    """An image's table has two axes of positions, and another formula."""
    other = subject.kind == "norm" or subject.headed or subject.profile.value("input") == "image"
    return not (other or _is_table(subject))


@check("position.sinusoid", Need(_is_table, NO_TABLE))
def sinusoid(subject: Subject, case: Case) -> None:
    """The table follows the formula, and is the same for every sample and length."""
    inputs = subject.draw(case)
    zeros = inputs if subject.stream.tokens else inputs.map(torch.zeros_like)
    table = subject(zeros)
    _expect_sinusoids(subject, table[0])
    expect_same(subject, zeros, table, table[:1].expand_as(table), "in the table, {place} differs from sample 0's")
    stop = subject.lengths.nearest(case.split)
    what = f"at length {stop}, {{place}} of the table moved"
    expect_same(subject, zeros, subject(zeros.span(0, stop)), table[:, :stop], what)


@check("position.sinusoid", Need(_may_add_table, NO_TABLE), structural=True)
def added_sinusoid(subject: Subject, case: Case) -> None:
    """A fixed table that is added to the tokens, and peaks at 1, is meant to be one."""
    trace, lengths = trace_of(subject, case), (case.length, case.memory)
    added = added_tables(trace, sites_in(subject, trace), lengths)
    waves = [(total, table) for total, table in added if not table.learned and 0.9 < largest(table.value) < 1.001]
    for total, table in required(waves, NO_TABLE):
        axes = required(Axes.within(tuple(table.shape), case.batch, *lengths), "its table's axes cannot be told apart")
        with noting(part=table.module or total.module, spreads=False):
            _expect_sinusoids(subject, axes.read(table.value, case.batch)[0])


def _expect_sinusoids(subject: Subject, table: Tensor) -> None:
    base = subject.profile.value("base", USUAL_BASES[0])
    require(base != "free", "its wavelengths are declared free")
    nearest = nearest_table(table, base)[None]
    with because(lambda: why_not_sinusoids(table, base)):
        what = "in the table, {place} differs from the formula"
        expect_formula(table[None], nearest.to, what, **angle_rounding(table, len(table)))
