"""Finding how a target's cache is driven."""

import importlib
import itertools
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..data.names import role, says
from ..subject import Inputs, Refused, Subject
from ..subject.caches import Decoder, Protocol, decode, items
from ..subject.convention import OMIT, Supplier, leaves
from ..subject.modules import attributes
from ..subject.routes import made_causal, routes
from ..subject.tables import Table
from . import roles
from .build import Builder, scope_of
from .facts import config_of
from .roles import Signature
from .search import alike
from .sizes import Sizes

JUNK = 1e3  # in the unused slots of a preallocated cache
Maker = Callable[[Any, int], Any]


def methods(obj: Any, wanted: str) -> list[str]:
    return [
        name
        for name in dir(type(obj))
        if name[0] != "_" and role("method", name) == wanted and callable(getattr(obj, name, None))
    ]


def sized(subject: Subject, sizes: Sizes) -> Callable[[Any, int], Any]:
    """Calls a cache's constructor or setup method with the target's own sizes."""
    facts = subject.facts
    heads = facts.get("heads", sizes.heads)
    width = facts.get("head_width", 0) * heads or facts.get("width") or subject.stream.width or sizes.width
    depth = facts.get("depth") or max(
        (len(m) for m in subject.modules.values() if isinstance(m, nn.ModuleList)), default=1
    )
    own = replace(sizes, width=width, heads=heads, kv_heads=facts.get("kv_heads", heads), depth=depth)

    def call(maker: Any, batch: int) -> Any:
        given = {"dtype": subject.dtype, "device": subject.device, "heads": own.kv_heads, "depth": depth}
        given |= {"config": config} if (config := config_of(subject.obj)) is not None else {}
        return Builder({}, replace(own, batch=batch, length=min(subject.lengths.most, sizes.length))).make(maker, given)

    call.sizes = own  # type: ignore[attr-defined]
    return call


def find_cache(subject: Subject, signature: Signature, sizes: Sizes) -> Subject:
    holders = tuple(p.name for p in signature.having("cache"))
    flags = {p.name: True for p in signature.having("cache_flag")}
    stores = [name for path, m in subject.modules.items() for name in (path, *attributes(m), *m._buffers)]
    hidden = bool(signature.having("positions", "offset")) and (
        says("kv_store", *stores) or bool(methods(subject.obj, "setup"))
    )
    if subject.profile.value("cache") is False or not (holders or hidden or any("cache" in name for name in flags)):
        return subject
    if subject.lengths.step > 1 or subject.lengths.least == subject.lengths.most:
        return subject
    inputs = subject.draw(subject.probe)
    inputs = made_causal(subject, inputs, routes(subject)[0]) if routes(subject) else inputs
    best: tuple[int, Protocol | None] = (0, None)
    for protocol in _protocols(subject, signature, sizes, holders, flags, inputs):
        score = _score(replace(subject, cache=protocol), inputs)
        best = max(best, (score, protocol), key=lambda entry: entry[0])
        if score == 4:
            break
    if best[1] is None:
        subject.problems["cache"] = (
            f"no way was found to drive its cache ({', '.join([*holders, *flags]) or 'kept inside'}). Wrap it as "
            "docs/wrappers.md shows, or say --declare cache=false"
        )
        return subject
    protocol = replace(best[1], single_steps=_single_steps(replace(subject, cache=best[1]), inputs))
    subject.profile.note("cache", protocol.description + ", one token a step" * protocol.single_steps, "probed")
    return replace(subject, cache=protocol)


def _protocols(
    subject: Subject,
    signature: Signature,
    sizes: Sizes,
    holders: tuple[str, ...],
    flags: dict[str, Any],
    inputs: Inputs,
) -> Iterator[Protocol]:
    call = sized(subject, sizes)
    names = [*methods(subject.obj, "reset"), *methods(subject.obj, "setup")]
    resetting = [name for name in names if not holders or role("method", name) == "reset"]

    def reset(obj: Any, batch: int) -> None:
        for name in resetting:
            call(getattr(obj, name), batch)

    starts = list(_starts(subject, signature, call)) if holders else [("kept inside", lambda obj, batch: OMIT)]
    for whole_prefix, supplied, (start, new) in itertools.product(
        (False, True), _positions(subject, signature), starts
    ):
        told = "".join(f", given {name}" for name, supplier in supplied.items() if not isinstance(supplier, Table))
        reusable = bool(holders or resetting or supplied or signature.having("offset", "positions"))
        protocol = Protocol(start + told, holders, new, (), flags, reset, whole_prefix, supplied, reusable=reusable)
        if whole_prefix:
            protocol = replace(protocol, description=protocol.description + ", with the whole prefix")
        try:
            decoder = Decoder(replace(subject.fresh(), cache=protocol), inputs)
            empty = repr(decoder.state)
            results = items(decoder.call(3).raw)
        except Refused:
            continue
        if (
            not holders
            or repr(decoder.state) != empty
            or any(hasattr(state, "__dict__") and state is not OMIT for state in decoder.state.values())
        ):
            yield protocol
        keys = [key for key, value in list(results.items())[1:] if _may_be_cache(value)] if holders else []
        keys.sort(key=lambda key: role("call", str(key)) != "cache")
        for returned in [
            *itertools.combinations(keys, len(holders) or 1),
            *(itertools.combinations(keys, 2) if len(holders) == 1 else ()),
        ]:
            description = protocol.description.replace(start, "returned and passed back", 1)
            yield replace(protocol, returned=returned, description=description)


def _may_be_cache(value: Any) -> bool:
    return any(leaf is not None and getattr(leaf, "ndim", 1) for _, leaf in leaves(value))


def _positions(subject: Subject, signature: Signature) -> Iterator[dict[str, Supplier]]:
    """What else a step may need to be told, least first: a target that can work out its position has to."""
    offsets: dict[str, Supplier] = {p.name: roles.offset for p in signature.having("offset")}
    tables = {name: table for name, table in subject.convention.suppliers.items() if isinstance(table, Table)}
    for whole in ({}, {name: replace(table, whole=True) for name, table in tables.items()})[: 1 + bool(tables)]:
        yield {**whole}
        if offsets:
            yield {**whole, **offsets}
        for batched in (False, True) if signature.having("positions") else ():
            yield {**whole, **offsets, **{p.name: roles.positions(batched) for p in signature.having("positions")}}
        if signature.having("positions") and not offsets:
            yield {**whole, **{p.name: roles.offset for p in signature.having("positions")}}


def _starts(subject: Subject, signature: Signature, call: Any) -> Iterator[tuple[str, Maker]]:
    """Empty caches."""
    holder, sizes = signature.having("cache")[0], call.sizes
    yield "none at first", lambda obj, batch: None
    for name in methods(subject.obj, "setup"):
        yield f"made by {name}", lambda obj, batch, name=name: call(getattr(obj, name), batch)  # type: ignore[misc]
    single: dict[str, Callable[[int], Any]] = {
        "a dict filled in place": lambda batch: {},
        "a list filled in place": lambda batch: [],
    }
    for cls in _cache_classes(subject.obj, holder.annotation):
        single[f"a {cls.__name__}"] = lambda batch, cls=cls: call(cls, batch)  # type: ignore[misc]
    for axes in ("BHTD", "BTHD"):

        def buffer(batch: int, axes: str = axes) -> torch.Tensor:
            size = {
                "B": batch,
                "H": sizes.kv_heads,
                "T": min(subject.lengths.most, sizes.length),
                "D": sizes.head_width,
            }
            return subject.place(torch.full([size[axis] for axis in axes], JUNK))

        pair = len(signature.having("cache")) == 1
        single[f"preallocated {axes} buffers"] = (
            (lambda batch, make=buffer: (make(batch), make(batch))) if pair else buffer
        )  # type: ignore[misc]
    for description, make in single.items():
        yield description, lambda obj, batch, make=make: make(batch)  # type: ignore[misc]
    for description, make in {**single, "a list slot": lambda batch: None}.items():
        yield f"{description} per layer", lambda obj, batch, make=make: [make(batch) for _ in range(sizes.depth)]  # type: ignore[misc]


def _cache_classes(obj: Any, annotation: str) -> list[type]:
    """Classes named as caches, beside the target or in the helper modules of its package."""
    scope = scope_of(type(obj))
    package = sys.modules.get(scope.get("__package__") or "")
    members = list(scope.values())
    if not any(isinstance(member, type) and "cache" in member.__name__.lower() for member in members):
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            if re.search("cache|util", module.name):
                with suppress(Exception):
                    members += vars(importlib.import_module(f"{scope['__package__']}.{module.name}")).values()
    classes = [m for m in members if isinstance(m, type) and m is not type(obj) and not says("attention", m.__name__)]
    return [
        cls
        for cls in classes
        if re.search("(?i)cache", cls.__name__)
        or (re.search(rf"\b{cls.__name__}\b", annotation) and "State" in cls.__name__)
    ]


def _score(subject: Subject, inputs: Inputs) -> int:
    """1: the prefill runs. 2: so does a step. 3: the step depends on the prefill. 4: it gives the full pass."""
    try:
        stepped = decode(subject.fresh(), inputs, [3, 4])[:, -1]
    except Refused:
        return 1 if subject.cache and (subject.cache.returned or not subject.cache.parameters) else 0
    with suppress(Refused):
        if subject.cache and subject.cache.whole_prefix and not _reads_cache(subject, inputs, stepped):
            return 0
        if alike(stepped, subject(inputs.span(0, 4))[:, -1]):
            return 4
        other = subject.redraw(inputs, (torch.arange(inputs.length) < 3).expand(inputs.batch, -1))
        return 2 if alike(stepped, decode(subject.fresh(), other, [3, 4])[:, -1]) or subject.cache.whole_prefix else 3  # type: ignore[union-attr]
    return 2


def _reads_cache(subject: Subject, inputs: Inputs, stepped: torch.Tensor) -> bool:
    """Given the whole prefix, a target that ignores its cache gives the full pass too."""
    other = subject.redraw(inputs, (torch.arange(inputs.length) < 3).expand(inputs.batch, -1))
    decoder = Decoder(subject.fresh(), other)
    decoder.step(3)
    decoder.inputs = inputs
    return not alike(decoder.step(4)[:, -1], stepped)


def _single_steps(subject: Subject, inputs: Inputs) -> bool:
    """Whether the target itself refuses a longer step. A crash inside torch is no refusal."""
    try:
        decode(subject.fresh(), inputs, [3, 4])
    except Refused:
        return False
    try:
        decode(subject.fresh(), inputs, [3, 5])
    except Refused as error:
        explicit = isinstance(error.__cause__, AssertionError | ValueError | NotImplementedError)
        return explicit or bool(subject.cache and subject.cache.whole_prefix)
    return False
