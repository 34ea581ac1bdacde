"""Finding the result in what a call returns."""

import itertools
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..subject import Inputs, Refused, Subject
from ..subject.convention import Output, float_tensors
from ..subject.layouts import Layout, Patches
from ..subject.subject import misshapen
from . import roles
from .draft import Draft


def with_reader(draft: Draft, subject: Subject) -> Subject | None:
    """The subject with a reader for its output, if it runs and returns one."""
    inputs = subject.draw(subject.probe)
    try:
        raw = subject.run(inputs).raw
    except Refused as error:
        draft.errors.append(error)
        return None
    reader = _per_position(subject, raw, inputs)
    if (reader is None or reader.index) and _pools(subject, raw, inputs):
        if full := _full_given_labels(draft, subject, inputs):
            return full
        if subject.profile.note("output", "pooled", "probed") == "pooled":
            return subject
    if reader is None:
        draft.errors.append(misshapen(subject.convention.arguments(inputs, subject.dtype), raw))
        return None
    return replace(subject, convention=replace(subject.convention, read=reader))


def _per_position(subject: Subject, raw: Any, inputs: Inputs) -> Output | None:
    """A function may return its heads in another order than it takes them, and a model may flatten its logits."""
    others = ("BHTD", "BTHD", "BT(HD)") if subject.headed else ("(BT)D",) if subject.stream.tokens else ()
    layouts = [subject.convention.layout, *map(Layout, others)]
    outs = {reader: reader(raw, inputs) for reader in itertools.starmap(Output, itertools.product(range(3), layouts))}
    fitting = [(out.shape != inputs.x.shape, reader) for reader, out in outs.items() if out is not None]
    return min(fitting, key=lambda entry: entry[0])[1] if fitting else None


def _pools(subject: Subject, raw: Any, inputs: Inputs) -> bool:
    pooled = Output()(raw, inputs)
    if pooled is None or subject.kind not in ("model", "layer"):
        return False
    first = next(tensor for tensor in float_tensors(raw) if tensor.ndim)
    return isinstance(subject.convention.layout, Patches) or pooled.size(-1) in (1, first.size(-1))


def _full_given_labels(draft: Draft, subject: Subject, inputs: Inputs) -> Subject | None:
    """Some language models return only the last position unless they are given labels."""
    labels = draft.signature.first("labels")
    if labels is None or not subject.stream.tokens:
        return None
    always = subject.convention.supplying(**{labels.name: roles.labels(labels, subject.convention.layout, always=True)})
    with suppress(Refused):
        if reader := _per_position(subject, replace(subject, convention=always).run(inputs).raw, inputs):
            return replace(subject, convention=replace(always, read=reader))
    return None
