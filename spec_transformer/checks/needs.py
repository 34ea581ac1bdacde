"""When a check applies, and the ways that it runs over.

These read the profile and the structure, never the behaviour that a check tests.
"""

from fnmatch import fnmatch

from torch import nn

from ..primitives.oracle import is_plain_function
from ..primitives.probing import fullest_trace, sites_in, traced
from ..primitives.products import mixers
from ..primitives.sublayers import norms
from ..subject import Port, Subject
from ..subject.modules import weights
from ..subject.routes import routes
from .registry import Need


def attends(subject: Subject) -> bool:
    trace = traced(subject) if subject.layered else None
    return subject.bare or bool(trace and mixers(trace))


def encodes(subject: Subject, signal: str) -> bool:
    """Whether it is position code for this signal."""
    return subject.kind == "position" and subject.profile.value("position") == signal


def declared_unused(subject: Subject, name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in subject.profile.value("unused", "").split("+"))


def _shows_softmax(subject: Subject) -> bool:
    """For an attention that the reference cannot follow from outside."""
    if subject.kind in ("norm", "position") or is_plain_function(subject):
        return False
    return bool(sites_in(subject, fullest_trace(subject)))


def _hides_softmax(subject: Subject) -> bool:
    softmax = subject.profile.value("weights") != "other"
    if subject.kind != "attention-module" or not softmax:
        return False
    return all(site.stand_in for site in sites_in(subject, fullest_trace(subject)))


ATTENDS = Need(attends, "it has no attention")
FUNCTION = Need(lambda subject: subject.kind == "attention-function", "it is no bare attention function")
PLAIN_FUNCTION = Need(is_plain_function, "it has no softmax attention that the reference can follow")
VISIBLE_SOFTMAX = Need(_shows_softmax, "it has no softmax attention that can be seen")
HIDDEN_SOFTMAX = Need(_hides_softmax, "it has no softmax attention")
MASKED = Need(lambda subject: subject.ports, "it takes no mask")
CAUSAL = Need(routes, "it is not causal, and cannot be told to be")
CACHED = Need(lambda subject: subject.cache, "it has no cache")
LAYERED = Need(lambda subject: subject.layered, "it is no layer or model")
PER_POSITION = Need(lambda subject: not subject.pooled, "it returns one result per sample")
HAS_NORM = Need(norms, "it has no norm")
NO_ROTARY = "it has no rotary encoding"
ROTARY = Need(lambda subject: encodes(subject, "rotary"), NO_ROTARY)
ROTATES_INSIDE = Need(
    lambda subject: subject.profile.value("position") == "rotary" and subject.profile.value("input") != "image",
    NO_ROTARY,
)
TRAINS = Need(lambda subject: isinstance(subject.obj, nn.Module), "it has no train mode")
WEIGHTED = Need(lambda subject: any(w.requires_grad for w in weights(subject.obj).values()), "it has no weights")
DIFFERENTIABLE = Need(lambda subject: subject.facts.get("differentiable", True), "it has no backward pass")


def ports(subject: Subject) -> tuple[Port, ...]:
    return subject.ports


def padding_ports(subject: Subject) -> list[Port]:
    return [port for port in subject.ports if port.per_sample]


def unmasked_or_ports(subject: Subject) -> list[Port | None]:
    return [None, *subject.ports]


def unmasked_or_first_port(subject: Subject) -> list[Port | None]:
    return [None, *subject.ports[:1]]


PADDED = Need(padding_ports, "it takes no padding mask")
