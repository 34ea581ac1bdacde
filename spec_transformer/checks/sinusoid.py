"""position.sinusoid: a fixed table follows its formula."""

import itertools

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.formula import Formula, expect_formula
from ..primitives.probing import sites_in, trace_of
from ..primitives.signals import added_tables
from ..primitives.tolerance import gap, largest
from ..primitives.violation import Violation, because
from ..subject import Subject
from ..subject.layouts import Found
from ..subject.modules import weights
from .position import encodes
from .registry import Need, check, require

USUAL_BASES = (1e4, 5e4, 1e5, 5e5, 1e6)
MOST_OFFSET = 1024
SINUSOID = Need("it has no sinusoidal table", lambda subject: encodes("sinusoid")(subject) and not weights(subject.obj))
ADDS_TABLE = Need(
    "it has no sinusoidal table",
    lambda s: s.profile.value("input") != "image" and s.kind != "norm" and not SINUSOID.holds(s) and not s.headed,
)


def _spelt(
    at: Tensor, width: int, base: float, detune: float, interleaved: bool, sine_first: bool, short: bool
) -> Tensor:
    """The table at these positions, in one of the accepted ways to write it. `detune` shifts the cosines' exponents."""
    index = torch.arange((width + interleaved) // 2).to(at)
    span = max(1, width // 2 - 1) if short else width / 2
    sines, cosines = (at[:, None] * base ** (-(index + shift) / span) for shift in (0, detune))
    pair = [sines.sin(), cosines.cos()][:: 1 if sine_first else -1]
    rows = torch.stack(pair, -1).flatten(1) if interleaved else torch.cat([*pair, torch.zeros_like(sines)], -1)
    return rows[:, :width]


def _nearest(table: Tensor, base: float, detune: float = 0.0) -> Formula:
    """The spelling and the offset that come closest to this table."""
    steps = torch.arange(len(table), dtype=torch.float64, device=table.device)
    starts = torch.arange(1 if gap(table[0], table[0].round()).max() < 1e-2 else MOST_OFFSET).to(steps)
    fits = []
    for choices in itertools.product((True, False), (True, False), (False, True)):
        offset = gap(_spelt(starts, table.size(1), base, detune, *choices), table[0]).sum(-1).argmin()
        exact = _spelt(steps + offset, table.size(1), base, detune, *choices)
        fits.append((gap(exact, table).mean().item(), exact))
    best = min(fits, key=lambda fit: fit[0])[1]
    return best.to


def _why_not_sinusoids(table: Tensor, base: float) -> str:
    if gap(table[:, 0:-1:2], table[:, 1::2]).max() == 0:
        return "Even and odd features hold the same wave; one must be the cosine."
    guesses = {
        f"The exponent is doubled: wavelengths grow as with base {base**2:g}, not {base:g}.": (base**2, 0.0),
        f"The exponent is halved: wavelengths grow as with base {base**0.5:g}, not {base:g}.": (base**0.5, 0.0),
        "All features have the same frequency: the exponent is 0, as after an integer division.": (1.0, 0.0),
        "Each cosine has its own frequency; it must share that of its sine.": (base, 0.5),
        "The exponent is doubled, and each cosine has its own frequency.": (base**2, 0.5),
        "The exponent has the wrong sign: frequencies rise from 1, where they must fall.": (1 / base, 0.0),
    }
    for other in (1e3, *USUAL_BASES):
        guesses[f"The base is {other:g}, not {base:g}. If that is meant, say --declare base={other:g}."] = other, 0.0
    errors = {
        cause: gap(_nearest(table, *guess)(torch.float64), table).mean().item() for cause, guess in guesses.items()
    }
    cause = min(errors, key=lambda cause: errors[cause])
    return cause if errors[cause] < gap(_nearest(table, base)(torch.float64), table).mean() / 20 else ""


def _expect_sinusoids(subject: Subject, table: Tensor) -> None:
    base = subject.profile.value("base", 1e4)
    require(base != "free", "its wavelengths are declared free")
    nearest = _nearest(table, base)
    with because(lambda: _why_not_sinusoids(table, base)):
        what = "in the table, {place} differs from the formula"
        expect_formula(table[None], lambda dtype: nearest(dtype)[None], what, *angle_rounding(table, len(table)))


def angle_rounding(out: Tensor, length: int) -> tuple[torch.dtype, None, float]:
    """The dtype, rows and magnitude for a formula of angles: these are made in float32, whatever they are cast to."""
    return (out.dtype, None, 0.0) if out.dtype.itemsize < 4 else (torch.float32, None, length + 4)


@check("position.sinusoid", SINUSOID)
def sinusoid(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    zeros = inputs if subject.stream.tokens else inputs.map(torch.zeros_like)
    table = subject(zeros)
    _expect_sinusoids(subject, table[0])
    expect_same(subject, zeros, table, table[:1].expand_as(table), "in the table, {place} differs from sample 0's")
    stop = subject.lengths.nearest(case.split)
    expect_same(
        subject, zeros, subject(zeros.span(0, stop)), table[:, :stop], f"at length {stop}, {{place}} of the table moved"
    )


@check("position.sinusoid", ADDS_TABLE, structural=True)
def added_sinusoid(subject: Subject, case: Case) -> None:
    trace, probe = trace_of(subject, case), subject.probe
    waves = [
        (total, table)
        for total, table in added_tables(trace, sites_in(subject, trace), (probe.length, probe.memory))
        if not table.learned and 0.9 < largest(table.value) < 1.001
    ]
    require(waves, "it has no sinusoidal table")
    for total, table in waves:
        found = [Found.within(tuple(table.value.shape), probe.batch, length) for length in (probe.length, probe.memory)]
        try:
            _expect_sinusoids(subject, next(f for f in found if f).read(table.value, probe.batch)[0])
        except Violation as violation:
            violation.part, violation.spreads = table.module or total.module, False
            raise
