"""When a check applies. These read the profile and the structure, never the behaviour that a check tests."""

from ..primitives.probing import sites_in, traced
from ..primitives.sites import mixers
from ..subject import Subject
from ..subject.routes import routes
from .registry import Need


def is_plain_function(subject: Subject) -> bool:
    """Whether the reference can compute its output from its arguments."""
    profile = subject.profile
    exact = profile.value("position") in (None, "none", "bias") and profile.value("scale") != "free"
    return subject.kind == "attention-function" and profile.value("weights") == "softmax" and exact


def _attends(subject: Subject) -> bool:
    trace = traced(subject) if subject.kind in ("layer", "model") else None
    return subject.bare or bool(trace and mixers(trace))


def _has_sites(subject: Subject) -> bool:
    return subject.kind not in ("norm", "position") and bool(sites_in(subject, traced(subject, not subject.bare)))


ATTENDS = Need("it has no attention", _attends)
FUNCTION = Need("it is no bare attention function", lambda subject: subject.kind == "attention-function")
PLAIN_FUNCTION = Need("it has no softmax attention that the reference can follow", is_plain_function)
INNER = Need("it has no softmax attention that can be seen", lambda s: not is_plain_function(s) and _has_sites(s))
UNSEEN = Need(
    "it has no softmax attention",
    lambda s: s.kind == "attention-module" and s.profile.value("weights") != "other" and not _has_sites(s),
)
MASKED = Need("it takes no mask", lambda subject: subject.ports)
CAUSAL = Need("it is not causal, and cannot be told to be", routes)
CACHED = Need("it has no cache", lambda subject: subject.cache)
LAYERED = Need("it is no layer or model", lambda subject: subject.kind in ("layer", "model"))
SEQUENCE = Need("it returns one result per sample", lambda subject: not subject.pooled)
