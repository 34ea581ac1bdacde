"""Finding how to call a target: what its inputs hold, their layout, and where the result lies."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from ..data.names import says
from ..data.profile import Profile
from ..primitives.dependence import movement
from ..primitives.probing import sites_in, traced
from ..primitives.tolerance import largest
from ..subject import Lengths, Slot, Stream, Subject
from ..subject.convention import Convention, Output, Supplier
from ..subject.layouts import FUNCTION_LAYOUTS, MODULE_LAYOUTS, PACKED_LAYOUTS, TOKEN_LAYOUTS, Layout, Patches
from ..subject.modules import attributes
from ..subject.tables import Table
from . import roles
from .draft import Draft, Uncallable
from .lengths import find_lengths
from .outputs import with_reader
from .roles import Signature
from .rotary import table_suppliers
from .search import alike, attempt, likeliest_first

# For masks that must be given: a shape for those over keys, a shape for the others, and a meaning that they accept.
FILLERS = [
    (keys, pairs, meaning)
    for meaning in ("true=keep", "additive", "true=hide", "1=keep")
    for keys, pairs in (("B11K", "B1QK"), ("BK", "QK"), ("B1K", "BQK"), ("BK", "BK"), ("BQK", "BQK"), ("BK", "B1QK"))
]


PATIENCE = 30  # this many tries with one and the same error show that no size or mask is the trouble


def find_call(draft: Draft) -> Subject:
    """The first layout that mixes positions and not samples, or else the one nearest to that."""
    found: list[tuple[tuple[int, ...], Subject]] = []
    for streams, layout in _inputs(draft):
        subject = _first_that_runs(draft, streams, layout, hurried=bool(found))
        if subject is None:
            continue
        mixed = _mixes(subject)
        wanted = {"time"} if subject.kind != "norm" and not (subject.needs_memory and subject.bare) else set()
        if mixed - {"features"} == wanted and (subject.kind != "norm" or "features" in mixed):
            return _settle(draft, subject)
        attended = any(site.matrix().size(1) == subject.probe.length for site in sites_in(subject, traced(subject)))
        found.append(((attended, -len(found)), subject))
        if subject.kind == "norm":
            break
    if not found:
        raise Uncallable(draft)
    return _settle(draft, max(found, key=lambda entry: entry[0])[1])


def _inputs(draft: Draft) -> Iterator[tuple[list[Stream], Layout]]:
    kind, holds = draft.profile.value("kind"), draft.profile.value("input")
    if kind == "attention-function":
        stated = (
            draft.facts.get("head_width")
            or draft.facts.get("width")
            or (draft.sizes.head_width if "scale" in draft.facts else None)
        )
        streams = [
            Stream(width=draft.profile.value("width", stated)),
            *(Stream(width=width) for width in (64, 32, 128, 16, 256)),
        ]
        if says("packed", draft.signature.parameters[0].name):
            yield from ((streams, layout) for layout in PACKED_LAYOUTS)
            return
        packed = ("BT(HD)",) if draft.signature.first("heads") or "heads" in draft.facts else ()
        yield from (
            (streams, layout) for layout in draft.layouts((*FUNCTION_LAYOUTS[:2], *packed, *FUNCTION_LAYOUTS[2:]))
        )
        return
    if holds in (None, "image") and "patch" in draft.facts and "image" in draft.facts:
        channels, patch = draft.facts.get("colours", 3), draft.facts["patch"]
        yield [Stream(width=channels * patch**2)], Patches("BCHW", channels, patch)
    if holds == "tokens" or (holds is None and (kind == "model" or "vocab" in draft.facts)):
        yield from (([draft.tokens()], layout) for layout in draft.layouts(TOKEN_LAYOUTS))
    if holds in (None, "features"):
        yield from ((draft.features(), layout) for layout in draft.layouts(MODULE_LAYOUTS))
    if holds is None and kind == "layer" and "vocab" not in draft.facts:  # a table of its own making
        yield from (([draft.tokens()], layout) for layout in draft.layouts(TOKEN_LAYOUTS))


def _first_that_runs(draft: Draft, streams: list[Stream], layout: Layout, hurried: bool) -> Subject | None:
    """`hurried` says that another layout runs already."""
    signature, kind = draft.signature, draft.profile.value("kind")
    keys = signature.first("keys")
    qkv = kind == "attention-function" or bool(keys and signature.first("values"))
    needs_memory = keys is not None and not qkv and (keys.required or signature.parameters[0] is keys)
    memories: list[Stream | None] = [None]
    if needs_memory:
        memories = [draft.built.memory[0]] if draft.built.memory else [None, *draft.features()]
    lengths = [(draft.facts["image"] // layout.patch) ** 2] if isinstance(layout, Patches) else draft.lengths()
    extras = list(_extras(draft))
    fillers = list(_fillers(signature))
    base = Convention(
        signature.order, signature.by_role, layout, Output(), repeats_x=qkv, heads=draft.facts.get("heads", 1)
    )
    if draft.built.memory:
        base = replace(base, memory_layout=Layout(draft.built.memory[1]))
    before = len(draft.errors)
    for stream, memory, length, (_, extra), filler in likeliest_first(streams, memories, lengths, extras, fillers):
        supplied = roles.plain_suppliers(signature, layout, draft.sizes, stream.width or draft.sizes.width) | extra
        convention = replace(base, suppliers=supplied, fillers=filler)
        subject = draft.subject(convention, stream, length, headed=kind == "attention-function")
        subject = replace(subject, memory=(memory or stream) if needs_memory else None, needs_memory=needs_memory)
        if (read := with_reader(draft, subject)) is not None:
            return _best_tables(read, extras)
        errors = [str(error) for error in draft.errors[before:]]
        if len(errors) >= PATIENCE and (hurried or len(set(errors)) == 1):
            break
    return None


def _extras(draft: Draft) -> Iterator[tuple[str, dict[str, Supplier]]]:
    """Rotary tables and position ids, where the call cannot do without them."""
    width = draft.features()[0].width or draft.sizes.width
    head_width = draft.facts.get("head_width") or width // draft.facts.get("heads", draft.sizes.heads)
    sizes = replace(draft.sizes, width=head_width * draft.sizes.heads)
    tables, positions = draft.signature.having("table"), draft.signature.having("positions")
    for wanted in ([p for p in tables if p.required], tables) if any(not p.required for p in tables) else (tables,):
        for description, suppliers in table_suppliers(wanted, draft.built.obj, sizes).items():
            for given in dict.fromkeys((tuple(p for p in positions if p.required), tuple(positions))):
                for batched in (False, True) if given else (False,):
                    yield description, suppliers | {p.name: roles.positions(batched) for p in given}


def _fillers(signature: Signature) -> Iterator[dict[str, tuple[Slot, bool]]]:
    yield {}
    masks = signature.having("mask")
    for wanted in dict.fromkeys((tuple(p.name for p in masks if p.required), tuple(p.name for p in masks))):
        for keys, pairs, meaning in FILLERS if wanted else ():
            filler = {}
            for name in wanted:
                memory = says("source", name) and not says("own", name)
                slot = Slot(name, keys if says("padding", name) or memory else pairs, meaning)
                filler[name] = Slot(name, "BK", "lengths") if says("lengths", name) else slot, memory
            yield filler


def _best_tables(subject: Subject, extras: list[tuple[str, dict[str, Supplier]]]) -> Subject:
    """A helper's tables, or else the first of our own under which moving all positions on changes nothing."""
    if not any(isinstance(supplier, Table) for supplier in subject.convention.suppliers.values()):
        return subject
    inputs, running = subject.draw(subject.probe), []
    for description, extra in extras:
        other = replace(subject, convention=subject.convention.supplying(**extra), profile=Profile(subject.profile))
        tables = {name: supplier for name, supplier in extra.items() if isinstance(supplier, Table)}
        if tables and (out := attempt(other, inputs)) is not None:
            other.profile.note("tables", description, "probed")
            later = {name: table(replace(inputs, offset=3), subject.dtype) for name, table in tables.items()}
            shifted = attempt(other, replace(inputs, extra=later))
            if not any(table.ours for table in tables.values()) or (shifted is not None and alike(shifted, out)):
                return other
            running.append(other)
    return running[0] if running else subject


def _mixes(subject: Subject) -> set[str]:
    """The axes along which a change at one place of the input spreads."""
    inputs = subject.draw(subject.probe)
    spot = torch.zeros(inputs.x.shape[: 3 if subject.headed else 2], dtype=torch.bool)
    spot[(0, min(1, inputs.length - 1), 0)[: spot.ndim]] = True
    before, after = attempt(subject, inputs), attempt(subject, subject.redraw(inputs, spot))
    if before is None or after is None:
        return {"batch"}
    moved = movement(before, after, spot.ndim) > math.sqrt(torch.finfo(subject.dtype).eps) * largest(before) / 100
    found = {"batch": moved[1:].any(), "heads": subject.headed and moved[:, :, 1:].any(), "features": True}
    found["time"] = subject.pooled or moved[0, :1].any() or moved[0, 2:].any()
    return {axis for axis, spreads in found.items() if spreads}


def _settle(draft: Draft, subject: Subject) -> Subject:
    """Record what was found, and learn the limits on length."""
    profile, layout = subject.profile, subject.convention.layout
    profile.note(
        "input", "image" if isinstance(layout, Patches) else "tokens" if subject.stream.tokens else "features", "probed"
    )
    if not isinstance(layout, Patches):
        profile.note("layout", layout.axes, "config" if "batch_first" in draft.facts else "probed")
    return replace(subject, lengths=find_lengths(subject, isinstance(layout, Patches)))


def find_memory(draft: Draft, subject: Subject) -> Subject:
    """The second sequence, if it is optional, and the lengths that it may have."""
    if subject.memory is None and "keys" in subject.convention.roles and subject.kind != "position":
        subject = _optional_memory(draft, subject)
    fixed = Lengths(subject.probe.memory, subject.probe.memory)
    return replace(subject, memory_lengths=fixed if draft.built.memory else subject.lengths)


def _optional_memory(draft: Draft, subject: Subject) -> Subject:
    for memory in (
        [subject.stream] if subject.headed else [subject.stream] * bool(subject.stream.width) + draft.features()
    ):
        other = replace(subject, memory=memory)
        inputs = other.draw(other.probe, cross=True)
        out = attempt(other, inputs)
        if out is not None:
            if subject.bare:
                return other
            flags = {name: value for m in subject.modules.values() for name, value in attributes(m).items()}
            switched_off = any(value is False and says("cross", name) for name, value in flags.items())
            if says("cross", *subject.modules) and not switched_off:
                return replace(other, needs_memory=True)  # or that sublayer may attend to the input, unmasked
            return subject if alike(out, subject(subject.draw(subject.probe))) else other
    return subject
