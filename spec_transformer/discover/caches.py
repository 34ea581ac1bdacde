"""Finding how a target's cache is driven."""

import importlib
import itertools
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ..data.names import role, says
from ..subject import Inputs, Refused, Subject
from ..subject.caches import Decoder, Protocol, decode, items
from ..subject.convention import Supplier, leaves
from ..subject.modules import attributes, walk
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


@dataclass(frozen=True)
class Sizer:
    """Calls a cache's constructor or setup method with the target's own sizes."""

    sizes: Sizes
    dtype: torch.dtype
    device: torch.device
    config: Any

    @classmethod
    def of(cls, obj: Any, facts: Mapping[str, Any], sizes: Sizes, dtype: torch.dtype, device: torch.device) -> "Sizer":
        heads = facts.get("heads", sizes.heads)
        width = facts.get("head_width", 0) * heads or facts.get("width") or sizes.width
        stacks = [len(module) for module in walk(obj).values() if isinstance(module, nn.ModuleList)]
        own = replace(
            sizes,
            width=width,
            heads=heads,
            kv_heads=facts.get("kv_heads", heads),
            depth=facts.get("depth") or max(stacks, default=1),
            length=min(facts.get("length") or sizes.length, sizes.length),
        )
        return cls(own, dtype, device, config_of(obj))

    def call(self, maker: Any, batch: int) -> Any:
        given = {"dtype": self.dtype, "device": self.device, "heads": self.sizes.kv_heads, "depth": self.sizes.depth}
        given |= {} if self.config is None else {"config": self.config}
        return Builder({}, replace(self.sizes, batch=batch)).make(maker, given)

    def method(self, name: str, obj: Any, batch: int) -> Any:
        return self.call(getattr(obj, name), batch)

    def buffers(self, axes: str, count: int, batch: int) -> Any:
        size = {"B": batch, "H": self.sizes.kv_heads, "T": self.sizes.length, "D": self.sizes.head_width}
        made = [
            torch.full([size[axis] for axis in axes], JUNK, dtype=self.dtype, device=self.device) for _ in range(count)
        ]
        return made[0] if count == 1 else tuple(made)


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
    for protocol in _protocols(subject, signature, sizes, Protocol("", holders, flags=flags), inputs):
        score = _score(subject, protocol, inputs)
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
    subject: Subject, signature: Signature, sizes: Sizes, base: Protocol, inputs: Inputs
) -> Iterator[Protocol]:
    """Those under which a prefill runs and leaves something behind."""
    sizer, holders = Sizer.of(subject.obj, subject.facts, sizes, subject.dtype, subject.device), base.parameters
    resetting = methods(subject.obj, "reset") + ([] if holders else methods(subject.obj, "setup"))

    def reset(obj: Any, batch: int) -> None:
        for name in resetting:
            sizer.method(name, obj, batch)

    reusable = bool(holders or resetting or signature.having("offset", "positions"))
    starts = list(_starts(subject, signature, sizer)) if holders else [("kept inside", base.new)]
    for whole_prefix, supplied, (start, new) in itertools.product(
        (False, True), _positions(subject, signature), starts
    ):
        told = "".join(f", given {name}" for name, supplier in supplied.items() if not isinstance(supplier, Table))
        told += ", with the whole prefix" * whole_prefix
        protocol = replace(base, new=new, reset=reset, whole_prefix=whole_prefix, suppliers=supplied, reusable=reusable)
        try:
            decoder = Decoder(replace(subject.fresh(), cache=protocol), inputs)
            empty = repr(decoder.state)
            results = list(items(decoder.call(3).raw).items())[1:]
        except Refused:
            continue
        if not holders or repr(decoder.state) != empty or any(hasattr(s, "__dict__") for s in decoder.state.values()):
            yield replace(protocol, description=start + told)
        keys = sorted(
            (key for key, value in results if _may_be_cache(value)), key=lambda k: role("call", str(k)) != "cache"
        )
        for count in dict.fromkeys((len(holders), 2)) if holders else ():
            for returned in itertools.combinations(keys, count):
                yield replace(protocol, returned=returned, description="returned and passed back" + told)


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


def _starts(subject: Subject, signature: Signature, sizer: Sizer) -> Iterator[tuple[str, Maker]]:
    """Empty caches."""
    holders = signature.having("cache")
    yield "none at first", lambda obj, batch: None
    for name in methods(subject.obj, "setup"):
        yield f"made by {name}", partial(sizer.method, name)
    makers: dict[str, Callable[[int], Any]] = {
        "a dict filled in place": lambda batch: {},
        "a list filled in place": lambda batch: [],
    }
    makers |= {
        f"a {cls.__name__}": partial(sizer.call, cls) for cls in _cache_classes(subject.obj, holders[0].annotation)
    }
    for axes in ("BHTD", "BTHD"):
        makers[f"preallocated {axes} buffers"] = partial(sizer.buffers, axes, 2 // min(2, len(holders)))

    def start(make: Callable[[int], Any], layers: int, obj: Any, batch: int) -> Any:
        return [make(batch) for _ in range(layers)] if layers else make(batch)

    yield from ((description, partial(start, make, 0)) for description, make in makers.items())
    makers["a list slot"] = lambda batch: None
    yield from ((f"{what} per layer", partial(start, make, sizer.sizes.depth)) for what, make in makers.items())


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


def _score(subject: Subject, protocol: Protocol, inputs: Inputs) -> int:
    """1: the prefill runs. 2: so does a step. 3: the step depends on the prefill. 4: it gives the full pass."""
    subject = replace(subject, cache=protocol)
    other = subject.redraw(inputs, (torch.arange(inputs.length) < 3).expand(inputs.batch, -1))
    try:
        stepped = decode(subject.fresh(), inputs, [3, 4])[:, -1]
        decoder = Decoder(subject.fresh(), other)
        decoder.step(3)
        decoder.inputs = inputs
        carries = not alike(decoder.step(4)[:, -1], stepped)
    except Refused:
        return int(not protocol.whole_prefix and (bool(protocol.returned) or not protocol.parameters))
    if not carries:  # given the whole prefix, a target that ignores its cache gives the full pass too
        return 0 if protocol.whole_prefix else 2
    return 4 if alike(stepped, subject(inputs.span(0, 4))[:, -1]) else 3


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
