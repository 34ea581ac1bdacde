"""Finding how to call position code, and making whatever it returns act on the input."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ...data.names import role, says
from ...primitives.probing import probe_inputs
from ...subject import Refused, Stream, Subject
from ...subject.caches import Protocol
from ...subject.convention import Convention, Output, Supplier
from ...subject.layouts import POSITION_LAYOUTS, ROTARY_LAYOUTS
from ...subject.modules import weights
from ...subject.nested import tensors_in
from ...subject.positions import PositionReader
from ...subject.tables import tables_among
from ..facts import token_tables
from ..signatures import Parameter, entry_point, methods, parameters
from . import suppliers
from .draft import Draft, Uncallable
from .lengths import find_lengths, with_lengths
from .roles import Signature
from .rotary import sines_first, table_arguments
from .search import alike, attempt, likeliest_first

ROLES: dict[str | None, str | None] = {"query": "x", "key": "keys", "condition": None}  # a `t` is no time step here
SIGNALS = {"rotated": "rotary", "angles": "rotary", "bias": "bias"}  # by what it returns


def find_position_call(draft: Draft) -> Subject:
    """The first way to call it in which positions differ and samples do not, or else the first that runs."""
    first = None
    for subject in _candidates(draft):
        if _encodes_position(subject):
            return _settle(draft, subject)
        first = first or subject
    if first is None:
        raise Uncallable(draft)
    return _settle(draft, first)


def _encodes_position(subject: Subject) -> bool:
    """With tables of our own making, the right form is the one that gives a rotation."""
    equal = probe_inputs(subject).map(lambda t: (t[:1, :1, :1] if t.ndim == 4 else t[:1, :1]).expand_as(t))
    out = attempt(subject, equal)
    if out is None or not alike(out, out[:1].expand_as(out)) or alike(out, out[:, :1].expand_as(out)):
        return False
    lengths = out.norm(dim=-1)
    return not subject.given_our_tables or alike(lengths, lengths[:, :1].expand_as(lengths))


def _candidates(draft: Draft) -> Iterator[Subject]:
    """For each method, layout and form of table, the first way that runs."""
    obj, profile = draft.built.obj, draft.profile
    stated = profile.value("width") or draft.facts.get("head_width") or draft.facts.get("width")
    width = stated or draft.sizes.head_width
    for method in [profile.value("method")] if "method" in profile else [*methods(obj, "rotate"), ""]:
        signature = _signature(obj, method)
        headed = _is_rotary(draft) or bool(signature.having("keys", "table"))
        wanted = [p for p in signature.having("table") if p.required]
        streams = [Stream(width=width)] if wanted else _streams(draft, headed, stated)
        layouts = draft.layouts(ROTARY_LAYOUTS if headed else POSITION_LAYOUTS)
        for layout, tables in itertools.product(layouts, table_arguments(wanted, obj, draft.sizes, width)):
            supplied = suppliers.plain_suppliers(signature, layout, draft.sizes, width) | tables.suppliers
            base = Convention(signature.order, signature.by_role, layout, Output(), repeats_x=True, method=method)
            for stream, counters in likeliest_first(streams, _counters(signature)):
                trial = draft.subject(replace(base, suppliers=supplied | counters), stream, 7, headed)
                if subject := _with_reader(draft, trial):
                    if tables.description:
                        subject.profile.note("tables", tables.description, "probed")
                    yield subject
                    break


def _is_rotary(draft: Draft) -> bool:
    return says("rotary", *draft.names) or draft.profile.value("position") == "rotary"


def _streams(draft: Draft, headed: bool, stated: int | None) -> list[Stream]:
    """Rotary code may be built for the head's width or half of it, and other code may take tokens."""
    if headed:
        streams = [Stream(width=stated), Stream(width=draft.sizes.head_width), *draft.features()]
        return streams + [Stream(width=2 * stream.width) for stream in streams if stream.width]
    return [draft.tokens(), *draft.features()] if token_tables(draft.built.obj) else [*draft.features(), draft.tokens()]


def _signature(obj: Any, method: str) -> Signature:
    given = parameters(entry_point(obj, method))
    roles = {p.name: _role(p) for p in given}
    if given and roles[given[0].name] in (None, "target", "decoder"):
        roles[given[0].name] = "x"
    return Signature(tuple(given), roles)


def _role(parameter: Parameter) -> str | None:
    found = role("call", parameter.name)
    return "offset" if found == "positions" and type(parameter.default) is int else ROLES.get(found, found)


def _counters(signature: Signature) -> list[dict[str, Supplier]]:
    """Ways to tell it the positions and their number."""
    offsets: dict[str, Supplier] = {p.name: suppliers.offset for p in signature.having("offset")[:1]}
    ways = [offsets]
    if ids := [p.name for p in signature.having("positions")]:
        counters = suppliers.positions(batched=False), suppliers.positions(batched=True), suppliers.offset
        ways = [offsets | dict.fromkeys(ids, counter) for counter in counters]
    if lengths := {p.name: suppliers.length for p in signature.having("length")}:
        ways += [way | lengths for way in ways]
    return ways


def _with_reader(draft: Draft, subject: Subject) -> Subject | None:
    """The subject with the reader for what it returns."""
    inputs, others = probe_inputs(subject), subject.draw(replace(subject.probe, seed=subject.probe.seed + 1))
    try:
        raw, other_raw = subject.run(inputs).raw, subject.run(others).raw
    except Refused as error:
        draft.errors.append(error)
        return None
    returned, layout = tensors_in(raw), subject.convention.layout
    if not returned:
        return None
    # Rotary code that returns something of the input's size is meant to have rotated it, even if it ignored it.
    sized_like_x = subject.headed and subject.takes("x") and returned[0].numel() == inputs.x.numel()
    if sized_like_x or not torch.equal(returned[0], tensors_in(other_raw)[0]):
        paired = subject.takes("keys") and len(returned) > 1
        reader = PositionReader("rotated" if subject.headed else "sum", layout, paired=paired)
    elif says("bias", *draft.names) and returned[0].shape[-2:] == (inputs.length, inputs.length):
        reader = PositionReader("bias", layout)
    elif _is_rotary(draft):
        reader = PositionReader("angles", layout, sines_first=sines_first(returned))
    else:
        reader = PositionReader("table", layout)
    if reader(raw, inputs) is None:
        return None
    subject.profile.note("returns", reader.returns, "probed")
    return subject.calling(read=reader)


def _settle(draft: Draft, subject: Subject) -> Subject:
    profile, returns = subject.profile, subject.profile.value("returns")
    if subject.convention.method:
        profile.note("method", subject.convention.method, "name")
    if subject.takes("x"):
        draft.note_layout(subject)
    if returns not in SIGNALS and _learns_table(subject):
        profile.note("position", "learned", "probed")
    profile.note("position", SIGNALS.get(returns, "sinusoid"), "name")
    # Code that is told where its tokens lie is checked as a cache with no state: a step must continue the sequence.
    movable = (subject.takes("offset") or subject.takes("positions")) and returns != "bias"
    steps = Protocol("by position") if movable and not tables_among(subject.convention.suppliers) else None
    return replace(with_lengths(subject, find_lengths(subject)), cache=steps)


def _learns_table(subject: Subject) -> bool:
    """Code that takes tokens has a table for those too."""
    tables = [path for path, weight in weights(subject.obj).items() if weight.requires_grad and weight.ndim > 1]
    return says("table", *tables) if subject.stream.tokens else bool(tables)
