"""Finding how to call position code, and making whatever it returns act on the input."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..data.names import role, says
from ..subject import Refused, Stream, Subject
from ..subject.caches import Protocol
from ..subject.convention import Convention, Output, Supplier, leaves
from ..subject.modules import weights
from ..subject.positions import Reader
from ..subject.tables import Table
from . import roles
from .caches import methods
from .draft import Draft, Uncallable
from .facts import token_tables
from .lengths import find_lengths
from .roles import Signature
from .rotary import table_suppliers
from .search import alike, attempt, likeliest_first
from .signatures import entry_point, parameters

HEADED = ("BHTD", "BTHD", "BTD", "TBHD", "TBD", "THD", "TD")
PLAIN = ("BTD", "TBD", "BDT", "TD")


def find_position_call(draft: Draft, names: list[str]) -> Subject:
    """The first way to call it in which positions differ and samples do not, or else the first that runs."""
    first = None
    for subject in _candidates(draft, names):
        same = subject.draw(subject.probe).map(
            lambda t: t[:1, :1, :1].expand_as(t) if t.ndim == 4 else t[:1, :1].expand_as(t)
        )
        out = attempt(subject, same)
        first = first or subject
        if out is None or not alike(out, out[:1].expand_as(out)) or alike(out, out[:, :1].expand_as(out)):
            continue
        if subject.profile.value("tables", "from").startswith("from") or _keeps_lengths(out):
            return _settle(subject)
    if first is None:
        raise Uncallable(draft)
    return _settle(first)


def _keeps_lengths(out: Tensor) -> bool:
    return alike(out.norm(dim=-1), out.norm(dim=-1)[:, :1].expand(out.shape[:-1]))


def _streams(draft: Draft, headed: bool, stated: int | None) -> list[Stream]:
    """Rotary code may be built for the head's width or half of it, and other code may take tokens."""
    if headed:
        streams = [Stream(width=stated), Stream(width=draft.sizes.head_width), *draft.features()]
        return streams + [Stream(width=2 * stream.width) for stream in streams if stream.width]
    return [draft.tokens(), *draft.features()] if token_tables(draft.built.obj) else [*draft.features(), draft.tokens()]


def _candidates(draft: Draft, names: list[str]) -> Iterator[Subject]:
    """For each method, layout and form of table, the first way that runs."""
    obj, rotary = draft.built.obj, says("rotary", *names) or draft.profile.value("position") == "rotary"
    stated = draft.profile.value("width") or draft.facts.get("head_width") or draft.facts.get("width")
    width = stated or draft.sizes.head_width
    for method in [draft.profile.value("method")] if "method" in draft.profile else [*methods(obj, "rotate"), ""]:
        signature = _signature(obj, method)
        headed = rotary or bool(signature.first("keys") or signature.having("table"))
        wanted = [p for p in signature.having("table") if p.required]
        tables = table_suppliers(wanted, obj, replace(draft.sizes, width=width * draft.sizes.heads))
        streams = [Stream(width=width)] if wanted else _streams(draft, headed, stated)
        for layout, description in itertools.product(draft.layouts(HEADED if headed else PLAIN), tables):
            supplied = roles.plain_suppliers(signature, layout, draft.sizes, width) | tables[description]
            base = Convention(signature.order, signature.by_role, layout, Output(), repeats_x=True, method=method)
            for stream, counted in likeliest_first(streams, _counters(signature)):
                trial = draft.subject(base.supplying(**supplied | counted), stream, 7, headed)
                if subject := _classify(draft, trial, rotary, names):
                    if description:
                        subject.profile.note("tables", description, "probed")
                    yield subject
                    break


def _signature(obj: Any, method: str) -> Signature:
    given = parameters(entry_point(obj, method))
    found = {
        p.name: {"query": "x", "key": "keys", "condition": None}.get(r := role("call", p.name) or "", r or None)
        for p in given
    }
    found |= {p.name: "offset" for p in given if found[p.name] == "positions" and type(p.default) is int}
    if given and found[given[0].name] in (None, "target", "decoder"):
        found[given[0].name] = "x"
    return Signature(tuple(given), found)


def _counters(signature: Signature) -> list[dict[str, Supplier]]:
    """Ways to tell it the positions and their number."""
    offsets: dict[str, Supplier] = {p.name: roles.offset for p in signature.having("offset")[:1]}
    lengths: dict[str, Supplier] = {p.name: lambda inputs, dtype: inputs.length for p in signature.having("length")}
    names = [p.name for p in signature.having("positions")]
    suppliers: list[Supplier] = [roles.positions(False), roles.positions(True), roles.offset][: 3 if names else 1]
    return [
        offsets | dict.fromkeys(names, supplier) | length
        for length in ([{}, lengths] if lengths else [{}])
        for supplier in suppliers
    ]


def _classify(draft: Draft, subject: Subject, rotary: bool, names: list[str]) -> Subject | None:
    """The subject with the reader for what it returns."""
    inputs, convention = subject.draw(subject.probe), subject.convention
    try:
        raws = [
            subject.run(given).raw
            for given in (inputs, subject.draw(replace(subject.probe, seed=subject.probe.seed + 1)))
        ]
    except Refused as error:
        draft.errors.append(error)
        return None
    first, second = ([t for _, t in leaves(raw) if isinstance(t, Tensor)] for raw in raws)
    ignores_x = (
        bool(first)
        and torch.equal(first[0], second[0])
        and (not subject.headed or first[0].numel() != inputs.x.numel() or "x" not in convention.roles)
    )
    if not ignores_x:
        reader = Reader(
            "rotated" if subject.headed else "sum",
            convention.layout,
            paired="keys" in convention.roles and len(first) > 1,
        )
    elif says("bias", *names) and first[0].shape[-2:] == (inputs.length,) * 2:
        reader = Reader("bias", convention.layout)
    else:
        sines_first = rotary and len(first) > 1 and bool(first[0].flatten()[0].abs() < first[1].flatten()[0].abs())
        reader = Reader("angles" if rotary else "table", convention.layout, sines_first=sines_first)
    if reader(raws[0], inputs) is None:
        return None
    subject.profile.note("returns", reader.returns, "probed")
    return replace(subject, convention=replace(convention, read=reader))


def _settle(subject: Subject) -> Subject:
    profile, convention = subject.profile, subject.convention
    if convention.method:
        profile.note("method", convention.method, "name")
    if "x" in convention.roles:
        profile.note("layout", convention.layout.axes, "config" if "batch_first" in subject.facts else "probed")
    tables = [path for path, weight in weights(subject.obj).items() if weight.requires_grad and weight.ndim > 1]
    learned = says("table", *tables) if subject.stream.tokens else bool(tables)
    signal = {"rotated": "rotary", "angles": "rotary", "bias": "bias"}.get(profile.value("returns"))
    profile.note(
        "position", signal or ("learned" if learned else "sinusoid"), "name" if signal or not learned else "probed"
    )
    given_tables = any(isinstance(supplier, Table) for supplier in convention.suppliers.values())
    movable = {"offset", "positions"} & convention.roles.keys() and not given_tables
    stateless = Protocol("by position") if movable and profile.value("returns") != "bias" else None
    return replace(subject, lengths=find_lengths(subject), cache=stateless)
