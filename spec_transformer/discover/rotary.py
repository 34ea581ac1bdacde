"""Candidates for the rotary tables that a target takes as arguments."""

import inspect
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..data.names import role, says, words
from ..subject.convention import Supplier, leaves
from ..subject.tables import AXES, FORMS, Table, Tables, plain
from .build import Builder, scope_of
from .signatures import Parameter, entry_point, parameters
from .sizes import Sizes

TABLE_LENGTH = 4200


def table_suppliers(wanted: list[Parameter], obj: Any, sizes: Sizes) -> dict[str, dict[str, Supplier]]:
    """Suppliers by description: first from the helpers beside the target, since it is used with those."""
    if not wanted:
        return {"": {}}
    sources = [(name, tables, False) for name, tables in _helpers(obj, sizes)]
    sources += [(form, plain(form, sizes.head_width), True) for form in FORMS]
    if "cis" in words(wanted[0].name):
        sources.sort(key=lambda source: (source[2], source[0] not in ("complex", "cos and sin stacked")))
    options = {}
    for axes in AXES:
        for name, tables, ours in sources:
            count = len(tables(torch.arange(2)))
            if len(wanted) == count or len(wanted) == 1:
                indices = (
                    [int("sin" in words(p.name).split()) if count > 1 else 0 for p in wanted]
                    if len(wanted) == count
                    else [None]
                )
                supplied: dict[str, Supplier] = {
                    p.name: Table(tables, i, axes, ours=ours) for p, i in zip(wanted, indices, strict=True)
                }
                options[name if axes == "T" else f"{name}, as {axes}D"] = supplied
    return options


def _helpers(obj: Any, sizes: Sizes) -> list[tuple[str, Tables]]:
    found: list[tuple[str, Tables]] = []
    scope = scope_of(obj if inspect.isroutine(obj) else type(obj))
    for name, helper in scope.items():
        if callable(helper) and helper is not obj and says("rotary", name) and not says("attention", name):
            with suppress(Exception):
                made = _run(helper, Builder(scope, replace(sizes, length=TABLE_LENGTH)))
                whole = [_time_first(t) for _, t in leaves(made) if isinstance(t, Tensor)]
                if len(whole) == 2 and whole[0][0].abs().sum() < whole[1][0].abs().sum():
                    whole.reverse()  # cosines first
                if whole:
                    found.append((f"from {name}", partial(_rows, whole)))
    return found


def _rows(tables: list[Tensor], positions: Tensor) -> tuple[Tensor, ...]:
    return tuple(table[positions] for table in tables)


def _run(helper: Any, builder: Builder) -> Any:
    if not isinstance(helper, type):
        return builder.make(helper, {"width": builder.sizes.head_width} if len(parameters(helper)) < 4 else {})
    module = builder.make(helper)
    known = {"length": TABLE_LENGTH, "device": torch.device("cpu"), "dtype": torch.float32, "offset": 0}
    known["positions"] = torch.arange(TABLE_LENGTH)[None]
    x = torch.zeros(1, 1, TABLE_LENGTH, builder.sizes.head_width)
    given = parameters(entry_point(module))
    return module(
        **{
            p.name: known.get(role("call", p.name) or "", x)
            for p in given
            if p.required or role("call", p.name) == "length"
        }
    )


def _time_first(table: Tensor) -> Tensor:
    table = table.detach().squeeze()
    if table.size(0) != TABLE_LENGTH or not table.any():
        raise ValueError("no table by position")
    return table
