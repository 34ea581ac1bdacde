"""Finding a dtype in which the target runs on its device."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ...data.errors import NoVerdict
from ...data.request import Options
from ...data.text import first_line
from ...subject import Refused, Subject
from ...subject.copies import convert, duplicate
from ...subject.refusals import refusals
from ..signatures import methods
from .cache_starts import Sizer
from .draft import Draft, Uncallable
from .positions import find_position_call
from .sequences import find_call


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        advice = "Leave out --device to run on the CPU."
        raise NoVerdict(f"the device {name!r} cannot be used: {first_line(error)}. {advice}") from None


def find_running_call(draft: Draft, options: Options) -> Subject:
    """A call that runs in the dtype asked for, or else in the widest that the target accepts."""
    wanted = options.dtype or draft.profile.value("dtype")
    dtypes = [wanted] if wanted else ["float32", "bfloat16", "float16"]
    errors: list[Uncallable] = []
    whole = draft.built.obj
    for name in dtypes:
        if errors:  # casting to 16 bits rounds the weights, and a later reading of the call needs them whole
            draft = replace(draft, built=replace(draft.built, obj=duplicate(whole, share_weights=False)))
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
        longest = Sizer.of(pristine, draft.facts, draft.sizes, draft.dtype, draft.device).sizes.length
        draft = replace(draft, allocated=True, facts={**draft.facts, "length": longest})
    draft = replace(draft, built=replace(draft.built, obj=duplicate(pristine)))
    subject = find_position_call(draft) if draft.kind == "position" else find_call(draft)
    return replace(subject, pristine=pristine)


def _with_caches(draft: Draft, obj: Any) -> Any:
    sizer = Sizer.of(obj, draft.facts, draft.sizes, draft.dtype, draft.device)
    with suppress(Refused), refusals():
        for name in methods(obj, "setup"):
            sizer.method(name, obj, draft.batch(draft.lengths()[0]))
    return convert(obj, draft.dtype, draft.device)
