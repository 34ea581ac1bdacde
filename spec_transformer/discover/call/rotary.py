"""Candidates for the rotary tables and position ids that a target takes as arguments."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...data.names import role, says, words
from ...data.profile import Profile
from ...primitives.probing import probe_inputs
from ...subject import Subject
from ...subject.convention import Supplier
from ...subject.nested import tensors_in
from ...subject.tables import AXES, FORMS, Table, Tables, plain, tables_among
from ..construct import Builder, scope_of
from ..signatures import Parameter, entry_point, parameters
from ..sizes import Sizes
from . import suppliers
from .draft import Draft
from .search import alike, attempt

TABLE_LENGTH = 4200  # past the longest case
COMPLEX_FORMS = ("complex", "cos and sin stacked")  # what a parameter named after cis is likely to take


class Extra(NamedTuple):
    description: str  # of the tables, for the profile
    suppliers: dict[str, Supplier]


def position_arguments(draft: Draft) -> Iterator[Extra]:
    """For a module or an attention function: first only those that it requires, then all that it takes.

    A preallocated cache is indexed by position, so there the positions are given even if they are optional.
    """
    width = draft.features()[0].width or draft.sizes.width
    head_width = draft.facts.get("head_width") or width // draft.facts.get("heads", draft.sizes.heads)
    for tables in _required_then_all(draft.signature.having("table")):
        for description, supplied in table_arguments(tables, draft.built.obj, draft.sizes, head_width):
            for ids in _required_then_all(draft.signature.having("positions"))[:: -1 if draft.allocated else 1]:
                for batched in (False, True) if ids else (False,):
                    yield Extra(description, supplied | {p.name: suppliers.positions(batched) for p in ids})


def _required_then_all(given: list[Parameter]) -> list[list[Parameter]]:
    required = [p for p in given if p.required]
    return [given] if len(required) == len(given) else [required, given]


def with_best_tables(subject: Subject, extras: list[Extra]) -> Subject:
    """A helper's tables, or else the first of our own under which moving all positions on changes nothing."""
    if not tables_among(subject.convention.suppliers):
        return subject
    inputs, running = probe_inputs(subject), []
    for description, supplied in extras:
        other, tables = replace(subject.supplying(supplied), profile=Profile(subject.profile)), tables_among(supplied)
        if not tables or (out := attempt(other, inputs)) is None:
            continue
        other.profile.note("tables", description, "probed")
        later = {name: table(replace(inputs, offset=3), subject.dtype) for name, table in tables.items()}
        shifted = attempt(other, replace(inputs, extra=later))
        if not any(table.ours for table in tables.values()) or (shifted is not None and alike(shifted, out)):
            return other
        running.append(other)
    return running[0] if running else subject


def table_arguments(wanted: list[Parameter], obj: Any, sizes: Sizes, head_width: int) -> Iterator[Extra]:
    """First from the helpers beside the target, since it is used with those, and then in each of our own forms."""
    if not wanted:
        yield Extra("", {})
        return
    forms = list(FORMS)
    if "cis" in words(wanted[0].name):
        forms.sort(key=lambda form: form not in COMPLEX_FORMS)
    helpers = _helpers(obj, replace(sizes, width=head_width * sizes.heads))
    sources = helpers | {form: plain(form, head_width) for form in forms}
    for axes in AXES:
        for name, tables in sources.items():
            indices = _indices(wanted, count=len(tables(torch.arange(2))))
            ours = name not in helpers
            supplied: dict[str, Supplier] = {p: Table(tables, index, axes, ours=ours) for p, index in indices.items()}
            if supplied:
                yield Extra(name if axes == "T" else f"{name}, as {axes}D", supplied)


def _indices(wanted: list[Parameter], count: int) -> dict[str, int | None]:
    """Which of that many tables each parameter gets. Cosines come first, and a lone parameter gets them all."""
    if len(wanted) == count:
        return {p.name: int(count > 1 and "sin" in words(p.name).split()) for p in wanted}
    return {wanted[0].name: None} if len(wanted) == 1 else {}


def _helpers(obj: Any, sizes: Sizes) -> dict[str, Tables]:
    found: dict[str, Tables] = {}
    scope = scope_of(obj if inspect.isroutine(obj) else type(obj))
    for name, helper in scope.items():
        if callable(helper) and helper is not obj and says("rotary", name) and not says("attention", name):
            with suppress(Exception):  # it may be no maker of tables at all
                made = _run(helper, Builder(scope, replace(sizes, length=TABLE_LENGTH)))
                whole = [_time_first(table) for table in tensors_in(made)]
                if len(whole) == 2 and sines_first(whole):
                    whole.reverse()
                if whole:
                    found[f"from {name}"] = partial(_rows, whole)
    return found


def sines_first(tables: list[Tensor]) -> bool:
    """At position 0, the sine is the smaller."""
    return len(tables) > 1 and bool(tables[0].flatten()[0].abs() < tables[1].flatten()[0].abs())


def _rows(tables: list[Tensor], positions: Tensor) -> tuple[Tensor, ...]:
    return tuple(table[positions] for table in tables)


def _run(helper: Any, builder: Builder) -> Any:
    """A function's `dim` is the head's width, unless it takes enough arguments to work that out."""
    if not isinstance(helper, type):
        return builder.make(helper, {"width": builder.sizes.head_width} if len(parameters(helper)) < 4 else {})
    module = builder.make(helper)
    x = torch.zeros(1, 1, TABLE_LENGTH, builder.sizes.head_width)
    by_role: dict[str | None, Any] = {
        "length": TABLE_LENGTH,
        "positions": torch.arange(TABLE_LENGTH)[None],
        "offset": 0,
        "device": x.device,
        "dtype": x.dtype,
    }
    wanted = [p.name for p in parameters(entry_point(module)) if p.required or role("call", p.name) == "length"]
    return module(**{name: by_role.get(role("call", name), x) for name in wanted})


def _time_first(table: Tensor) -> Tensor:
    table = table.detach().squeeze()
    if table.size(0) != TABLE_LENGTH or not table.any():
        raise ValueError("no table by position")
    return table
