"""Noise, masks and ready-made inputs for a case."""

from dataclasses import replace
from random import Random

import torch
from torch import Tensor

from ..data.case import Case
from ..subject import Inputs, Port, Subject
from ..subject.parts import view, visits
from ..subject.routes import Route, always_causal, made_causal
from .dependence import everywhere, positions
from .probing import added_tokens, probe_inputs, traced
from .products import mixers
from .violation import Inapplicable, Untestable, require


def generator(case: Case, purpose: int = 1) -> torch.Generator:
    """Unrelated to the case's inputs and to other purposes. torch reads only the low 32 bits of a seed."""
    return torch.Generator().manual_seed(Random(f"{case.seed} {purpose}").getrandbits(32))


def noise(like: Tensor, case: Case, purpose: int = 1) -> Tensor:
    return torch.randn(like.shape, generator=generator(case, purpose), dtype=torch.float32).to(like)


def for_port(subject: Subject, case: Case, port: Port) -> Inputs:
    """Inputs with the sequence that this port masks."""
    return subject.draw(case, cross=port.memory)


def right_padding(subject: Subject, inputs: Inputs, case: Case, port: Port) -> Tensor:
    """Which keys are real: another number for each sample, where the port can say so."""
    keys, lengths = inputs.length_of(port.memory), subject.lengths_of(port.memory)
    first, stride = min(case.split, keys - 1), 2 if port.per_sample else 0
    counts = [(first + stride * sample - 1) % keys + 1 for sample in range(inputs.batch)]
    if lengths.least < keys:
        counts = list(map(lengths.nearest, counts))
    return positions(inputs, port.memory) < torch.tensor(counts)[:, None]


def holes(subject: Subject, inputs: Inputs, case: Case, port: Port) -> Tensor:
    """Which keys are real, with a real one after some padding, since a causal target never looks to the right."""
    keys, samples = inputs.length_of(port.memory), torch.arange(inputs.batch)
    if port.right_only or subject.pooled or keys < 3:
        return right_padding(subject, inputs, case, port)
    keep = torch.rand(inputs.batch, keys, generator=generator(case)) > 0.25
    gaps = 1 + (case.split - 1 + samples) % (keys - 2)
    keep[samples, gaps] = False
    keep[samples, gaps + 1] = keep[:, 0] = True
    return keep if port.per_sample else keep[:1].expand(inputs.batch, -1)


def real_rows(subject: Subject, inputs: Inputs, port: Port | None = None, keep: Tensor | None = None) -> Tensor:
    """The outputs that mean something under this padding."""
    rows = everywhere(inputs) if port is None or keep is None or port.memory else keep
    return rows.any(1, keepdim=True) if subject.pooled else rows


def with_holes(subject: Subject, case: Case, port: Port) -> tuple[Inputs, Tensor]:
    """Inputs with scattered padding on this port, and the keys that it keeps."""
    inputs = for_port(subject, case, port)
    require(inputs.length_of(port.memory) > 1, "one key cannot be hidden")
    keep = holes(subject, inputs, case, port)
    return inputs.masked(port, keep), keep


def usual_inputs(subject: Subject, case: Case, port: Port | None = None, flag: bool = False) -> tuple[Inputs, Tensor]:
    """Inputs with right padding on this port, and their real rows. With no port, `flag` means causal on odd seeds."""
    inputs = subject.draw(case, cross=port.memory if port else bool(case.memory) and not subject.bare)
    if port is None or inputs.length_of(port.memory) < 2:
        reads_every_token = subject.last_only or not subject.pooled  # under the flag, a class token reads only itself
        causal = flag and subject.takes("causal") and reads_every_token and case.seed % 2 == 1
        return replace(inputs, causal=causal), real_rows(subject, inputs)
    keep = right_padding(subject, inputs, case, port)
    return inputs.masked(port, keep), real_rows(subject, inputs, port, keep)


def causal_inputs(subject: Subject, case: Case, route: Route) -> tuple[Subject, Inputs]:
    subject = per_position(subject)
    return subject, made_causal(subject, subject.draw(case), route)


def per_position(subject: Subject) -> Subject:
    """A target with one result per sample is read at its last part behind an attention that has one per position."""
    return subject.once("unpooled", lambda: _unpooled(subject)) if subject.pooled else subject


def _unpooled(subject: Subject) -> Subject:
    probe, trace = probe_inputs(subject), traced(subject)
    attention = mixers(trace) if trace else []
    ahead = {span.path for span in trace.spans if span.stop <= attention[0].index} if trace and attention else set()
    for visit in reversed(visits(subject, probe)):
        found = view(subject, visit, replace(probe, cross=False), added=added_tokens(subject))
        if found and visit.path not in ahead:
            return found
    if always_causal(subject):
        raise Untestable("it returns one result per sample, and no module behind its attention has one per position")
    raise Inapplicable("it returns one result per sample")
