"""Finding the result in what a call returns."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...primitives.dependence import movement, positions
from ...primitives.probing import MOST_ADDED, has_vocabulary_size, probe_inputs
from ...subject import Inputs, Misshapen, Refused, Subject
from ...subject.convention import Output
from ...subject.layouts import Layout, Patches
from ...subject.nested import float_tensors
from . import suppliers
from .draft import Draft
from .search import attempt

MOST_RESULTS = 3  # the output is among the first few tensors that are returned


def with_reader(draft: Draft, subject: Subject) -> Subject | None:
    """The subject with a reader for its output, if it runs and returns one."""
    inputs = probe_inputs(subject)
    try:
        call = subject.run(inputs)
    except Refused as error:
        draft.errors.append(error)
        return None
    reader = _per_position(subject, call.raw, inputs) or _number_per_position(subject, call.raw, inputs)
    if (reader is None or reader.index > 0) and _pools(subject, call.raw, inputs):
        if full := _full_given_labels(draft, subject, inputs):
            return full
        logits = subject.stream.tokens and has_vocabulary_size(subject, call.out)
        if subject.profile.note("output", "last" if logits else "pooled", "probed") != "sequence":
            return subject
    reader = reader or _past_added_tokens(subject, call.raw, inputs)
    if reader is None:
        draft.errors.append(Misshapen.of(call.arguments, call.raw))
        return None
    return subject.calling(read=reader)


def _per_position(subject: Subject, raw: Any, inputs: Inputs) -> Output | None:
    """The first result of the input's shape, or else the first with its batch and length."""
    layouts = [subject.convention.layout]
    if subject.headed:  # a function may return its heads in another order than it takes them
        layouts += map(Layout, ("BHTD", "BTHD", "BT(HD)"))
    elif subject.stream.tokens:  # a model may flatten its logits
        layouts.append(Layout("(BT)D"))
    readers = [Output(index, layout) for index in range(MOST_RESULTS) for layout in layouts]
    shapes = {reader: out.shape for reader in readers if (out := reader(raw, inputs)) is not None}
    return min(shapes, key=lambda reader: shapes[reader] != inputs.x.shape, default=None)


def _number_per_position(subject: Subject, raw: Any, inputs: Inputs) -> Output | None:
    """A tagger may return (B, T). So does a classifier with as many classes as this length, so another is tried."""
    reader = Output(0, Layout("BT"))
    if not subject.layered or reader(raw, inputs) is None:
        return None
    longer = subject.draw(replace(subject.probe, length=inputs.length + 1))
    return reader if attempt(subject.calling(read=reader), longer) is not None else None


def _past_added_tokens(subject: Subject, raw: Any, inputs: Inputs) -> Output | None:
    """A model may return its class token too. The input's positions lie where a change of one of them shows most."""
    if subject.kind != "model":
        return None
    added = [sides for count in range(1, MOST_ADDED + 1) for sides in ((count, 0), (0, count))]
    changed = subject.redraw(inputs, positions(inputs) == 1)
    for reader in (Output(0, subject.convention.layout, sides) for sides in added):
        before = reader(raw, inputs)
        after = None if before is None else attempt(subject.calling(read=reader), changed)
        if before is not None and after is not None and movement(before, after).sum(0).argmax() == 1:
            return reader
    return None


def _pools(subject: Subject, raw: Any, inputs: Inputs) -> bool:
    """Whether the first result holds one vector per sample."""
    pooled = Output()(raw, inputs)
    if pooled is None or not subject.layered:
        return False
    first = next(tensor for tensor in float_tensors(raw) if tensor.ndim)
    return isinstance(subject.convention.layout, Patches) or pooled.size(-1) in (1, first.size(-1))


def _full_given_labels(draft: Draft, subject: Subject, inputs: Inputs) -> Subject | None:
    """Some language models return only the last position unless they are given labels."""
    labels = draft.signature.first("labels")
    if labels is None or not subject.stream.tokens:
        return None
    labelled = subject.supplying({labels.name: suppliers.labels(labels, subject.convention.layout, always=True)})
    with suppress(Refused):
        if reader := _per_position(subject, labelled.run(inputs).raw, inputs):
            return labelled.calling(read=reader)
    return None
