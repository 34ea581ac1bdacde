"""Finding a device and a dtype in which the target runs."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ...data.errors import NoVerdict
from ...data.request import Options
from ...data.text import first_line
from ...subject import Refused, Subject
from ...subject.copies import convert, duplicate
from ...subject.modules import weights
from ...subject.refusals import refusals
from ..signatures import methods
from .cache_starts import Sizer
from .draft import Draft, Uncallable
from .limits import KERNEL_KINDS
from .positions import find_position_call
from .sequences import find_call


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        advice = "Leave out --device to run on the CPU."
        raise NoVerdict(f"the device {name!r} cannot be used: {first_line(error)}. {advice}") from None


def find_running_call(draft: Draft, options: Options) -> Subject:
    """A kernel that refuses the CPU is tried on CUDA."""
    try:
        return _in_some_dtype(draft, options)
    except Uncallable:
        if options.device or draft.device.type != "cpu" or not torch.cuda.is_available():
            raise
    subject = _in_some_dtype(replace(draft, device=usable_device("cuda")), options)
    subject.profile.note("device", "cuda", "probed")
    return subject


def _in_some_dtype(draft: Draft, options: Options) -> Subject:
    """In the dtype asked for, or else in the widest that it accepts."""
    wanted = options.dtype or draft.profile.value("dtype")
    dtypes = [wanted or "float32"]
    if not wanted and (draft.kind in KERNEL_KINDS or not weights(draft.built.obj)):
        dtypes += ["bfloat16", "float16"]
    errors = []
    for name in dtypes:
        for allocate in (False, True) if methods(draft.built.obj, "setup") else (False,):
            try:
                subject = _call(replace(draft, dtype=getattr(torch, name), errors=[]), allocate)
            except Uncallable as error:
                errors.append(error)
                continue
            if name != dtypes[0]:
                subject.profile.note("dtype", name, "probed")
            return subject
    raise errors[0]


def _call(draft: Draft, allocate: bool) -> Subject:
    """`allocate` is for a target that cannot run before its caches are, which then fixes the batch size."""
    pristine = convert(draft.built.obj, draft.dtype, draft.device)
    if allocate:
        pristine = _with_caches(draft, duplicate(pristine))
    draft = replace(draft, built=replace(draft.built, obj=duplicate(pristine)))
    subject = find_position_call(draft) if draft.kind == "position" else find_call(draft)
    fixed = {**subject.fixed, "batch": subject.probe.batch} if allocate else subject.fixed
    return replace(subject, pristine=pristine, fixed=fixed)


def _with_caches(draft: Draft, obj: Any) -> Any:
    sizer = Sizer.of(obj, draft.facts, draft.sizes, draft.dtype, draft.device)
    with suppress(Refused), refusals():
        for name in methods(obj, "setup"):
            sizer.method(name, obj, draft.batch(draft.lengths()[0]))
    return convert(obj, draft.dtype, draft.device)
