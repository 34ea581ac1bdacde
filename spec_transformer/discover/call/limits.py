"""The limits of a kernel: the dtype and head sizes that it accepts, its precision, and its backward pass."""

from dataclasses import replace

import torch

from ...primitives.draws import noise
from ...primitives.gradients import output_along
from ...primitives.probing import probe_inputs, traced
from ...primitives.trace import record
from ...subject import Refused, Stream, Subject
from ...subject.accelerator import has_tf32
from ...subject.modules import dtype_name, weights
from .search import attempt

KERNEL_KINDS = ("attention-function", "norm", "position")
WIDTHS = (4, 7, 8, 10, 12, 16, 24, 31, 32, 33, 40, 48, 64, 65, 80, 96, 128, 256)
UNUSUAL = (7, 256)  # whatever takes both is not asked about the rest
TF32_STEP = 2**-13  # as a share of each input and weight; TF32 rounds to 2^-10
TF32_JUMPS = 64  # float32 rounding steps


def find_limits(subject: Subject) -> Subject:
    if subject.dtype.itemsize < 4 and not _runs_in_float32(subject):  # so no check may fall back on that
        subject.profile.note("dtype", dtype_name(subject.dtype), "probed")
    if _rounds_to_tf32(subject):
        subject.profile.note("products", "tf32", "probed")
    if subject.kind not in KERNEL_KINDS:
        return subject
    if _forward_only(subject):
        subject = replace(subject, facts={**subject.facts, "differentiable": False})
    return _with_head_widths(subject) if subject.kind == "attention-function" else subject


def _runs_in_float32(subject: Subject) -> bool:
    wide = subject.cast(torch.float32)
    return attempt(wide, probe_inputs(wide)) is not None


def _rounds_to_tf32(subject: Subject) -> bool:
    """Whether a kernel outside torch takes its float32 products in TF32, as Triton's `tl.dot` does by default.

    TF32 drops the last 13 bits of each operand. Steps that are smaller than that move the output in jumps, which a
    second difference shows. In float32 it is of the size of rounding. torch's own use of TF32 is switched off.
    """
    if subject.dtype != torch.float32 or subject.kind in ("norm", "position") or not has_tf32(subject.device):
        return False
    trace = traced(subject)
    if trace is None or not trace.opaque:
        return False
    inputs = probe_inputs(subject)
    tensors = {**inputs.tensors(), **weights(subject.obj)}
    direction = {name: t.detach() * noise(t, subject.probe) for name, t in tensors.items() if t.is_floating_point()}
    below, out, again, above = (output_along(subject, inputs, direction, TF32_STEP * steps) for steps in (-1, 0, 0, 1))
    jumps, erratic = (above - 2 * out + below).abs().median(), (again - out).abs().median()
    rounding = max(torch.finfo(torch.float32).eps * out.abs().median(), erratic)
    return bool(jumps > TF32_JUMPS * rounding)


def _forward_only(subject: Subject) -> bool:
    """Whether its output has no gradient because code outside torch writes it. In torch code that is a fault."""
    inputs = probe_inputs(subject)
    try:
        if subject.fresh().run(inputs.tracked(), grad=True).out.requires_grad:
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
    return replace(free, probe=replace(free.probe, width=known), head_widths=tuple(widths))
