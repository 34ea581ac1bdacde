"""The recorded calls that discovery and the structural checks share."""

from dataclasses import replace

import torch

from ..data.case import Case
from ..subject import Inputs, Refused, Subject
from .sites import Site, sites
from .trace import Trace, record
from .violation import Inapplicable, Untestable


def precise(subject: Subject) -> Subject:
    """The subject in float32 at least, if it runs so: structure is the same in every dtype, and easier to read."""
    if subject.dtype.itemsize >= 4 or "dtype" in subject.profile:
        return subject
    return subject.cast(torch.float32)


def probe_inputs(subject: Subject, cross: bool = False, case: Case | None = None) -> Inputs:
    return subject.draw(replace(subject.probe, seed=(case or subject.probe).seed), cross)


def traced(subject: Subject, cross: bool = False, case: Case | None = None) -> Trace | None:
    """One recorded call at the probe's sizes, on a copy with nothing cached. None if it does not run when watched."""
    subject = precise(subject)
    cross = subject.needs_memory or (cross and subject.memory is not None)

    def make() -> Trace | None:
        try:
            return record(subject.fresh(), probe_inputs(subject, cross, case))
        except Refused:
            return None

    return subject.once(("trace", cross, (case or subject.probe).seed), make)


def trace_of(subject: Subject, case: Case) -> Trace:
    """The recorded call that runs the most of the target."""
    trace = traced(subject, not subject.bare, case)
    if trace is None:
        raise Untestable("the target raises an exception while its operations are recorded")
    return trace


def sites_in(subject: Subject, trace: Trace | None) -> list[Site]:
    return subject.once(("sites", trace), lambda: sites(trace)) if trace else []


def sites_of(subject: Subject, case: Case) -> list[Site]:
    found = sites_in(subject, traced(subject, not subject.bare, case))
    if not found:
        raise Inapplicable("no softmax attention can be seen in it")
    return found
