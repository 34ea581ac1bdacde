"""Finding how a target's cache is driven."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any

from torch import Tensor

from ...data.names import role, says
from ...primitives.dependence import positions
from ...primitives.probing import overwritten, probe_inputs, traced
from ...subject import Inputs, Refused, Subject
from ...subject.caches import Decoder, Protocol, decode
from ...subject.convention import Supplier
from ...subject.modules import attributes
from ...subject.nested import items, leaves
from ...subject.routes import causal_if_possible
from ...subject.tables import tables_among
from ..signatures import Parameter, methods
from ..sizes import Sizes
from . import suppliers
from .cache_starts import Sizer, starts
from .roles import Signature
from .search import alike

PREFILL = 3  # tokens
LEAVE_ALONE = "Wrap it as docs/wrappers.md shows, or say --declare cache=false"


class Success(IntEnum):
    """How far a protocol gets. The best one is kept even if it falls short, so that a faulty cache is driven too."""

    NOWHERE = 0
    PREFILLS = 1
    STEPS = 2
    REMEMBERS = 3  # the step depends on the prefill
    MATCHES = 4  # it gives the full pass


def find_cache(subject: Subject, signature: Signature, sizes: Sizes) -> Subject:
    if subject.profile.value("cache") is False:
        return subject
    named = shows_cache(subject, signature)
    if not (named or signature.having("offset")):
        return subject
    if subject.lengths.step > 1 or subject.lengths.fixed:
        if named:
            subject.problems["cache"] = f"it has a cache, and refuses the lengths that would drive it. {LEAVE_ALONE}"
        return subject
    inputs = causal_if_possible(subject, probe_inputs(subject))
    best, farthest = None, Success.NOWHERE
    holders = signature.having("cache")
    choices = [holders, *([holder] for holder in holders if len(holders) > 1)]  # the others may serve another mode
    for protocol in (found for given in choices for found in _protocols(subject, signature, given, sizes, inputs)):
        success = _success(replace(subject, cache=protocol), inputs)
        if success > farthest:
            best, farthest = protocol, success
        if success is Success.MATCHES:
            break
    if not named and farthest < Success.REMEMBERS:  # its offset only moves the positions
        return subject
    if best is None:
        given = ", ".join(p.name for p in [*signature.having("cache"), *signature.having("cache_flag")])
        subject.problems["cache"] = f"no way was found to drive its cache ({given or 'kept inside'}). {LEAVE_ALONE}"
        return subject
    if farthest >= Success.STEPS and _refuses_longer_steps(replace(subject, cache=best), inputs):
        best = replace(best, single_steps=True, description=f"{best.description}, one token a step")
    subject.profile.note("cache", best.description, "probed")
    return replace(subject, cache=best)


def shows_cache(subject: Subject, signature: Signature) -> bool:
    """It takes a cache or a flag for one, or has a method that sets one up, or is told positions and keeps one."""
    if signature.having("cache") or any("cache" in p.name for p in signature.having("cache_flag")):
        return True
    if any(not says("table", name) for name in methods(subject.obj, "setup")):  # and not a cache of rotary angles
        return True
    if not signature.having("positions", "offset"):
        return False
    held = [name for path, module in subject.modules.items() for name in (path, *attributes(module), *module._buffers)]
    return says("kv_store", *held) or bool(methods(subject.obj, "setup") or overwritten(traced(subject)))


def _protocols(
    subject: Subject, signature: Signature, holders: list[Parameter], sizes: Sizes, inputs: Inputs
) -> Iterator[Protocol]:
    """Those under which a prefill runs and leaves something behind."""
    sizer = Sizer.of(subject.obj, subject.facts, sizes, subject.dtype, subject.device)
    resetting = methods(subject.obj, "reset") + ([] if holders else methods(subject.obj, "setup"))

    def reset(obj: Any, batch: int) -> None:
        for name in resetting:
            sizer.method(name, obj, batch)

    base = Protocol(
        "",
        parameters=tuple(p.name for p in holders),
        flags={p.name: True for p in signature.having("cache_flag")},
        reset=reset,
        reusable=bool(holders or resetting or signature.having("offset", "positions")),
    )
    empties = list(starts(subject.obj, holders, sizer)) if holders else [("kept inside", base.new)]
    tellings = _positions(subject, signature)
    for whole_prefix, supplied, (start, new) in itertools.product((False, True), tellings, empties):
        protocol = replace(base, new=new, whole_prefix=whole_prefix, suppliers=supplied)
        extras = [f"given {name}" for name in supplied if name not in tables_among(supplied)]
        extras += ["with the whole prefix"] if whole_prefix else []
        for returned in _homes(replace(subject.fresh(), cache=protocol), inputs):
            description = ", ".join(["returned and passed back" if returned else start, *extras])
            yield replace(protocol, returned=returned, description=description)


def _homes(subject: Subject, inputs: Inputs) -> Iterator[tuple[Any, ...]]:
    """Where the cache may be after a prefill, as `Protocol.returned` takes it."""
    try:
        decoder = Decoder(subject, inputs)
        empty = _outline(decoder.state)
        results = list(items(decoder.call(PREFILL).raw).items())[1:]
    except Refused:
        return
    given = decoder.state.values()
    if not given or _outline(decoder.state) != empty or any(hasattr(cache, "__dict__") for cache in given):
        yield ()
    keys = [key for key, value in results if _may_be_cache(value)]
    keys.sort(key=lambda key: role("call", str(key)) != "cache")
    for count in dict.fromkeys((len(given), 2)) if given else ():
        yield from itertools.combinations(keys, count)


def _outline(cache: Any) -> str:
    """A text that changes when the cache is written to. Printing a tensor takes float64, so it is done on the CPU."""
    return repr([(path, leaf.cpu() if isinstance(leaf, Tensor) else leaf) for path, leaf in leaves(cache)])


def _may_be_cache(value: Any) -> bool:
    """Anything but None and a scalar tensor."""
    return any(leaf is not None and getattr(leaf, "ndim", 1) for _, leaf in leaves(value))


def _positions(subject: Subject, signature: Signature) -> list[dict[str, Supplier]]:
    """What else a step may need to be told, least first: a target that can work out its position has to."""
    offsets: dict[str, Supplier] = {p.name: suppliers.offset for p in signature.having("offset")}
    ways = [{}, offsets] if offsets else [offsets]
    if ids := [p.name for p in signature.having("positions")]:
        ways += [offsets | dict.fromkeys(ids, suppliers.positions(batched)) for batched in (False, True)]
        if not offsets:
            ways.append(dict.fromkeys(ids, suppliers.offset))
    if tables := tables_among(subject.convention.suppliers):
        whole: dict[str, Supplier] = {name: replace(table, whole=True) for name, table in tables.items()}
        ways += [whole | way for way in ways]
    return ways


def _success(subject: Subject, inputs: Inputs) -> Success:
    protocol, stop = subject.cache, PREFILL + 1
    assert protocol is not None
    try:
        stepped = decode(subject.fresh(), inputs, [PREFILL, stop])[:, -1]
        decoder = Decoder(subject.fresh(), subject.redraw(inputs, positions(inputs) < PREFILL))
        decoder.step(PREFILL)
        decoder.inputs = inputs  # the same step, after another prefill
        remembers = not alike(decoder.step(stop)[:, -1], stepped)
    except Refused:
        plausible = (protocol.returned or not protocol.parameters) and not protocol.whole_prefix
        return Success.PREFILLS if plausible else Success.NOWHERE
    if not remembers:  # given the whole prefix, a target that ignores its cache gives the full pass too
        return Success.NOWHERE if protocol.whole_prefix else Success.STEPS
    return Success.MATCHES if alike(stepped, subject(inputs.span(0, stop))[:, -1]) else Success.REMEMBERS


def _refuses_longer_steps(subject: Subject, inputs: Inputs) -> bool:
    """A crash inside torch is no refusal, and is left for the checks to find."""
    try:
        decode(subject.fresh(), inputs, [PREFILL, PREFILL + 2])
    except Refused as error:
        return error.deliberate or bool(subject.cache and subject.cache.whole_prefix)
    return False
