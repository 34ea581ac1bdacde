"""Whether a target is meant to read only nearby keys, and in what pattern."""

from contextlib import suppress

import torch

from ..data.names import says
from ..primitives.reach import reaches, window_inputs
from ..subject import Refused, Subject
from ..subject.convention import OMIT
from ..subject.modules import attention_names
from .call.roles import Signature
from .call.suppliers import constant
from .sizes import Sizes


def find_window(subject: Subject, signature: Signature, names: list[str]) -> Subject:
    """Settle `window`, `pattern` and `reach`. A pattern is probed only where a size or a name says there is one."""
    profile, names = subject.profile, [*names, *attention_names(subject.modules)]
    given = signature.first("window")
    if given and (given.required or (type(given.default) is int and given.default > 0)):
        size = profile.note("window", Sizes.window, "config")
        subject = subject.supplying({given.name: constant(size or OMIT)})
    size = subject.facts.get("window")
    if type(size) is int and 0 < size < subject.lengths.most:
        profile.note("window", size, "config")
    if says("sparse", *names):
        profile.note("pattern", "sparse", "name")
    if profile.value("window", says("local", *names)) and profile.value("pattern") != "sparse":
        with suppress(Refused):
            _probe_pattern(subject, sliding=says("sliding", *names))
    if profile.value("window"):
        profile.note("pattern", "window", "config")
    return subject


def _probe_pattern(subject: Subject, sliding: bool) -> None:
    profile, inputs = subject.profile, window_inputs(subject, subject.probe.seed)
    limited = [reach for reach in reaches(subject, inputs) if reach.limited] if inputs else []
    if not limited:
        return
    first = limited[0]
    size = profile.value("window") or first.back + 1
    if not sliding and first.in_blocks(size) and not torch.equal(first.reads, first.band):
        profile.note("pattern", "blocks", "probed")
        profile.note("window", size, "probed")
    else:
        profile.note("pattern", "window", "probed")
        profile.note("reach", min(reach.back for reach in limited), "probed")
