"""Finding whether a target can be given a second sequence."""

from dataclasses import replace

from ...data.names import says
from ...primitives.probing import probe_inputs
from ...subject import Lengths, Subject
from ...subject.modules import attributes
from .draft import Draft
from .search import alike, attempt


def find_memory(draft: Draft, subject: Subject) -> Subject:
    """The second sequence, if it is optional, and the lengths that it may have."""
    if subject.memory is None and subject.takes("keys") and subject.kind != "position":
        subject = _with_optional_memory(draft, subject)
    fixed = Lengths(subject.probe.memory, subject.probe.memory)
    return replace(subject, memory_lengths=fixed if draft.built.memory else subject.lengths)


def _with_optional_memory(draft: Draft, subject: Subject) -> Subject:
    streams = [] if subject.stream.tokens else [subject.stream]
    for memory in streams if subject.headed else streams + draft.features():
        other = replace(subject, memory=memory)
        out = attempt(other, probe_inputs(other, cross=True))
        if out is None:
            continue
        if subject.bare:
            return other
        if _has_cross_attention(subject):  # with no memory, that sublayer may attend to the input, unmasked
            return replace(other, needs_memory=True)
        return subject if alike(out, subject(probe_inputs(subject))) else other
    return subject


def _has_cross_attention(subject: Subject) -> bool:
    settings = {name: value for module in subject.modules.values() for name, value in attributes(module).items()}
    switched_off = any(value is False and says("cross", name) for name, value in settings.items())
    return says("cross", *subject.modules) and not switched_off
