"""The limits of a kernel: the dtype and head sizes that it accepts, and whether it has a backward pass."""

from dataclasses import fields, replace

import torch

from ..primitives.trace import record
from ..subject import Refused, Stream, Subject
from ..subject.kernel import Kernel
from .search import attempt

WIDTHS = (4, 7, 8, 10, 12, 16, 24, 31, 32, 33, 40, 48, 64, 65, 80, 96, 128, 256)
UNUSUAL = (7, 256)  # whatever takes both is not asked about the rest


def find_limits(subject: Subject) -> Subject:
    if subject.kind not in ("attention-function", "norm", "position"):
        return subject
    if subject.dtype.itemsize < 4 and not _runs_in_float32(subject):  # so no check may fall back on that
        subject.profile.note("dtype", str(subject.dtype).removeprefix("torch."), "probed")
    if _forward_only(subject):
        subject = replace(subject, facts={**subject.facts, "differentiable": False})
    return _with_head_widths(subject) if subject.kind == "attention-function" else subject


def _runs_in_float32(subject: Subject) -> bool:
    wide = subject.cast(torch.float32)
    return attempt(wide, wide.draw(wide.probe)) is not None


def _forward_only(subject: Subject) -> bool:
    """Whether its output has no gradient because code outside torch writes it. In torch code that is a fault."""
    inputs = subject.draw(subject.probe)
    try:
        tracked = inputs.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))
        if subject.fresh().run(tracked, grad=True).out.requires_grad:
            return False
        returned = record(subject.fresh(), inputs).returned
    except Refused:
        return False
    return bool(returned) and not returned[0].sources


def _with_head_widths(subject: Subject) -> Subject:
    """The subject, with every case moved to a head size that it accepts."""
    known = subject.stream.width or subject.probe.width
    stated = "width" in subject.profile or {"head_width", "width", "scale"} & subject.facts.keys()
    free = replace(subject, stream=Stream(), memory=subject.memory and Stream())

    def runs(width: int) -> bool:
        return attempt(free, free.draw(replace(free.probe, width=width))) is not None

    if stated and subject.stream.width:  # it may hold a scale or a table that suits this size alone
        widths = [known]
    elif all(map(runs, UNUSUAL)):
        return free
    else:
        widths = sorted({known, *filter(runs, WIDTHS)})
        subject.profile.note("head_widths", ", ".join(map(str, widths)), "probed")
    held = {field.name: getattr(free, field.name) for field in fields(free) if field.init}
    return Kernel(**{**held, "probe": replace(free.probe, width=known)}, widths=tuple(widths))
