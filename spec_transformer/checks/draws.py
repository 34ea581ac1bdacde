"""Masks and option sets for a case."""

from dataclasses import replace
from random import Random

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.dependence import everywhere, positions
from ..subject import Inputs, Port, Subject
from ..subject.parts import view, visits
from ..subject.routes import Route, made_causal
from .registry import require


def generator(case: Case, purpose: int = 1) -> torch.Generator:
    """Unrelated to the case's inputs and to other purposes. torch reads only the low 32 bits of a seed."""
    return torch.Generator().manual_seed(Random(f"{case.seed} {purpose}").getrandbits(32))


def noise(like: Tensor, case: Case, purpose: int = 1) -> Tensor:
    return torch.randn(like.shape, generator=generator(case, purpose), dtype=torch.float32).to(like)


def for_port(subject: Subject, case: Case, port: Port | None) -> Inputs:
    return subject.draw(case, cross=bool(port and port.memory))


def right_padding(subject: Subject, inputs: Inputs, case: Case, port: Port) -> Tensor:
    """Which keys are real: another number for each sample, where the port can say so."""
    keys, lengths = inputs.length_of(port.memory), subject.memory_lengths if port.memory else subject.lengths
    cuts = [(min(case.split, keys - 1) - 1 + 2 * sample * port.per_sample) % keys + 1 for sample in range(inputs.batch)]
    fitted = [lengths.nearest(cut) if lengths.least < keys else cut for cut in cuts]
    return positions(inputs, port.memory) < torch.tensor(fitted)[:, None]


def holes(subject: Subject, inputs: Inputs, case: Case, port: Port) -> Tensor:
    """Which keys are real, with padding anywhere but at the start, since a causal target never looks to the right."""
    keys = inputs.length_of(port.memory)
    if port.right_only or subject.pooled or keys < 3:
        return right_padding(subject, inputs, case, port)
    keep = torch.rand(inputs.batch, keys, generator=generator(case)) > 0.25
    gaps = 1 + (case.split - 1 + torch.arange(inputs.batch)) % (keys - 2)
    keep[torch.arange(inputs.batch), gaps] = False
    keep[torch.arange(inputs.batch), gaps + 1] = keep[:, 0] = True
    return keep if port.per_sample else keep[:1].expand(inputs.batch, -1)


def real_rows(subject: Subject, inputs: Inputs, port: Port | None, keep: Tensor | None) -> Tensor:
    """The outputs that mean something under this padding."""
    rows = everywhere(inputs) if port is None or keep is None or port.memory else keep
    return rows.any(1, keepdim=True) if subject.pooled else rows


def unmasked_or_ports(subject: Subject) -> list[Port | None]:
    return [None, *subject.ports]


def dressed(subject: Subject, case: Case, port: Port | None, flag: bool = False) -> tuple[Inputs, Tensor]:
    """Inputs with padding on this port, and their real rows. With no port, `flag` means causal on odd seeds."""
    inputs = subject.draw(case, cross=port.memory if port else bool(case.memory) and not subject.bare)
    if port is None or inputs.length_of(port.memory) < 2:
        flagged = flag and "causal" in subject.convention.roles and case.seed % 2 == 1
        return replace(inputs, causal=flagged), real_rows(subject, inputs, None, None)
    keep = right_padding(subject, inputs, case, port)
    return inputs.masked(port, keep), real_rows(subject, inputs, port, keep)


def causal_inputs(subject: Subject, case: Case, route: Route) -> tuple[Subject, Inputs]:
    """A target that pools its output is read at the last part that still has one result per position."""
    if subject.pooled:
        subject = subject.once("unpooled", lambda: _unpooled(subject))
    return subject, made_causal(subject, subject.draw(case), route)


def _unpooled(subject: Subject) -> Subject:
    probe = subject.draw(subject.probe)
    views = (view(subject, visit, replace(probe, cross=False)) for visit in reversed(visits(subject, probe)))
    found = next((found for found in views if found), None)
    require(found, "it returns one result per sample")
    assert found is not None
    return found
