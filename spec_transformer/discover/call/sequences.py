"""Finding how to call a target: what its inputs hold, their layout, and what must come with them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from ...data.names import says
from ...primitives.dependence import movement
from ...primitives.probing import probe_inputs, sites_in, traced
from ...primitives.tolerance import largest
from ...subject import Lengths, Slot, Stream, Subject
from ...subject.convention import Convention, Filler, Output
from ...subject.layouts import FUNCTION_LAYOUTS, MODULE_LAYOUTS, PACKED_LAYOUTS, TOKEN_LAYOUTS, Layout, Patches
from .draft import Draft, Uncallable
from .lengths import find_lengths, with_lengths
from .outputs import with_reader
from .roles import Signature
from .rotary import position_arguments, with_best_tables
from .search import attempt, likeliest_first
from .suppliers import plain_suppliers

# For masks that must be given: the meanings, and the pairs of a shape for padding masks and one for the others.
FILLER_MEANINGS = ("true=keep", "additive", "true=hide", "1=keep")
FILLER_SHAPES = (("B11K", "B1QK"), ("BK", "QK"), ("B1K", "BQK"), ("BK", "BK"), ("BQK", "BQK"), ("BK", "B1QK"))
KERNEL_WIDTHS = (64, 32, 128, 16, 256)
PATIENCE = 30  # this many tries with one and the same error show that no size or mask is the trouble

Candidate = tuple[list[Stream], Layout]


def find_call(draft: Draft) -> Subject:
    """The first layout that mixes positions and not samples. Failing that, the target is at fault under any."""
    running: list[Subject] = []
    candidates = _function_inputs(draft) if draft.kind == "attention-function" else _module_inputs(draft)
    no_choice = len(candidates) == 1 or draft.kind == "norm"  # a norm mixes nothing, under any layout
    for streams, layout in candidates:
        subject = _first_that_runs(draft, streams, layout, hurried=bool(running))
        if subject is None:
            continue
        each_alone = subject.needs_memory and subject.bare  # its positions read only the memory
        if no_choice or _mixed_axes(subject) == (set() if each_alone else {"time"}):
            return _settle(draft, subject)
        running.append(subject)
    if not running:
        raise Uncallable(draft)
    return _settle(draft, next(filter(_attends_over_time, running), running[0]))


def _function_inputs(draft: Draft) -> list[Candidate]:
    facts = draft.facts
    stated = facts.get("head_width") or facts.get("width") or (draft.sizes.head_width if "scale" in facts else None)
    streams = [Stream(width=width) for width in (draft.profile.value("width", stated), *KERNEL_WIDTHS)]
    if says("packed", draft.signature.parameters[0].name):
        return [(streams, layout) for layout in PACKED_LAYOUTS]
    splits_heads = draft.signature.first("heads") or "heads" in facts
    layouts = tuple(axes for axes in FUNCTION_LAYOUTS if splits_heads or axes != "BT(HD)")
    return [(streams, layout) for layout in draft.layouts(layouts)]


def _module_inputs(draft: Draft) -> list[Candidate]:
    facts, images = draft.facts, []
    if "patch" in facts and "image" in facts:
        channels, patch = facts.get("colours", 3), facts["patch"]
        images = [([Stream(width=channels * patch**2)], Patches("BCHW", channels, patch))]
    tokens = [([draft.tokens()], layout) for layout in draft.layouts(TOKEN_LAYOUTS)]
    features = [(draft.features(), layout) for layout in draft.layouts(MODULE_LAYOUTS)]
    if "input" in draft.profile:
        stated: dict[str, list] = {"image": images, "tokens": tokens, "features": features}
        return stated[draft.profile.value("input")]
    if draft.kind == "model" or "vocab" in facts:
        return [*images, *tokens, *features]
    if draft.kind == "layer":  # it may embed tokens with a table of its own making
        return [*images, *features, *tokens]
    return [*images, *features]


def _first_that_runs(draft: Draft, streams: list[Stream], layout: Layout, hurried: bool) -> Subject | None:
    """Try sizes, tables and masks under one layout. `hurried` says that another layout runs already."""
    signature, headed = draft.signature, draft.kind == "attention-function"
    keys = signature.first("keys")
    qkv = headed or bool(keys and signature.first("values"))
    needs_memory = keys is not None and not qkv and (keys.required or signature.parameters[0] is keys)
    base = Convention(
        signature.order, signature.by_role, layout, Output(), repeats_x=qkv, heads=draft.facts.get("heads", 1)
    )
    memories: list[Stream | None] = [None, *draft.features()] if needs_memory else [None]  # None: like x
    if draft.built.memory:
        stream, axes, _ = draft.built.memory
        base, memories = replace(base, memory_layout=Layout(axes)), [stream]
    lengths = [(draft.facts["image"] // layout.patch) ** 2] if isinstance(layout, Patches) else draft.lengths()
    extras, fillers = list(position_arguments(draft)), list(_fillers(signature))
    earlier_errors = len(draft.errors)
    as_step = [False, True] if any(p.required for p in signature.having("condition")) else [False]
    choices = likeliest_first(streams, memories, lengths, extras, fillers, as_step)
    for stream, memory, length, extra, filler, step in choices:
        condition = 0 if step else stream.width or draft.sizes.width
        supplied = plain_suppliers(signature, layout, draft.sizes, condition) | extra.suppliers
        subject = draft.subject(replace(base, suppliers=supplied, fillers=filler), stream, length, headed)
        if needs_memory:
            subject = replace(subject, memory=memory or stream, needs_memory=True)
        if (readable := with_reader(draft, subject)) is not None:
            return with_best_tables(readable, extras)
        errors = [str(error) for error in draft.errors[earlier_errors:]]
        if len(errors) >= PATIENCE and (hurried or len(set(errors)) == 1):
            break
    return None


def _fillers(signature: Signature) -> Iterator[dict[str, Filler]]:
    """No masks, then idle ones in each form: first for the required parameters, then for all."""
    yield {}
    masks = signature.having("mask")
    required, every = tuple(p.name for p in masks if p.required), tuple(p.name for p in masks)
    for wanted in filter(None, dict.fromkeys([required, every])):
        for meaning, shapes in itertools.product(FILLER_MEANINGS, FILLER_SHAPES):
            yield {name: _filler(name, meaning, *shapes) for name in wanted}


def _filler(name: str, meaning: str, over_keys: str, over_pairs: str) -> Filler:
    memory = says("source", name) and not says("own", name)
    if says("lengths", name):
        return Filler(Slot(name, "BK", "lengths"), memory)
    return Filler(Slot(name, over_keys if memory or says("padding", name) else over_pairs, meaning), memory)


def _mixed_axes(subject: Subject) -> set[str]:
    """The axes along which a change at one place of the input spreads."""
    inputs = probe_inputs(subject)
    spot = torch.zeros(inputs.x.shape[: 3 if subject.headed else 2], dtype=torch.bool)
    spot[(0, min(1, inputs.length - 1), 0)[: spot.ndim]] = True  # sample 0, position 1, head 0
    before, after = attempt(subject, inputs), attempt(subject, subject.redraw(inputs, spot))
    if before is None or after is None:
        return {"batch"}
    moved = movement(before, after, spot.ndim) > math.sqrt(torch.finfo(subject.dtype).eps) * largest(before) / 100
    spreads = {
        "batch": moved[1:].any(),
        "time": subject.pooled or moved[0, :1].any() or moved[0, 2:].any(),
        "heads": subject.headed and moved[:, :, 1:].any(),
    }
    return {axis for axis, spread in spreads.items() if spread}


def _attends_over_time(subject: Subject) -> bool:
    return any(site.matrix().size(1) == subject.probe.length for site in sites_in(subject, traced(subject)))


def _settle(draft: Draft, subject: Subject) -> Subject:
    """Record what was found, and learn the limits on length."""
    if isinstance(subject.convention.layout, Patches):
        subject.profile.note("input", "image", "probed")
        return with_lengths(subject, Lengths(subject.probe.length, subject.probe.length))
    subject.profile.note("input", "tokens" if subject.stream.tokens else "features", "probed")
    draft.note_layout(subject)
    return with_lengths(subject, find_lengths(subject))
