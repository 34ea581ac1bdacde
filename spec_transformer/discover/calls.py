"""Finding how to call a target: what its inputs hold, their layout, and where the result lies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..data.case import Case
from ..data.names import says
from ..data.profile import Profile
from ..primitives.dependence import movement
from ..primitives.probing import sites_in, traced
from ..primitives.tolerance import largest
from ..subject import Inputs, Lengths, Misshapen, Refused, Slot, Stream, Subject
from ..subject.convention import Convention, Output, Supplier, float_tensors
from ..subject.layouts import FUNCTION_LAYOUTS, MODULE_LAYOUTS, TOKEN_LAYOUTS, Layout, Patches
from . import roles
from .build import Built
from .facts import token_tables, widths
from .roles import Signature
from .rotary import table_suppliers
from .search import alike, attempt, likeliest_first
from .sizes import Sizes

# For masks that must be given: a shape for those over keys, a shape for the others, and a meaning that they accept.
FILLERS = [
    (keys, pairs, meaning)
    for meaning in ("true=keep", "additive", "true=hide", "1=keep")
    for keys, pairs in (("B11K", "B1QK"), ("BK", "QK"), ("B1K", "BQK"), ("BK", "BK"), ("BQK", "BQK"), ("BK", "B1QK"))
]
SMALL_TOKENS = 4  # ids below this often mean padding, start or end without saying so


class Uncallable(Exception):
    """No candidate ran. The message is the first candidate's error."""

    def __init__(self, draft: "Draft") -> None:
        first = draft.errors[0] if draft.errors else Refused("it returns nothing that depends on position")
        super().__init__(str(first))
        self.misshapen, self.kind = isinstance(first, Misshapen), draft.profile.value("kind")


@dataclass
class Draft:
    """Everything that a search starts from."""

    built: Built
    signature: Signature
    profile: Profile
    facts: dict[str, Any]
    sizes: Sizes
    dtype: torch.dtype
    device: torch.device
    seed: int
    errors: list[Refused] = field(default_factory=list)

    def subject(self, convention: Convention, stream: Stream, length: int, **more: Any) -> Subject:
        heads = {self.facts.get("heads"), self.facts.get("kv_heads"), length / self.facts.get("heads", 4)}
        batch, memory = (
            next(size for size in sizes if size not in {*heads, length}) for sizes in ((3, 2, 6), (5, 10, 11))
        )
        fixed = {name: 1 for name, axis in (("batch", "B"), ("heads", "H")) if axis not in convention.layout.axes}
        if more.get("headed") and "heads" not in fixed and "heads" in self.facts:
            fixed["heads"] = self.facts["heads"]
        probe = Case(batch, length, memory, length // 2, 4, self.sizes.head_width, seed=100 * self.seed)
        probe = replace(probe, **fixed, memory=more.pop("memory_length", memory))
        shared = {"facts": self.facts, "dtype": self.dtype, "device": self.device, "fixed": fixed}
        return Subject(self.built.obj, convention, Profile(self.profile), stream, probe, **shared, **more)

    def layouts(self, usual: tuple[str, ...]) -> list[Layout]:
        if "layout" in self.profile:
            return [Layout(self.profile.value("layout"))]
        return [
            Layout(axes)
            for axes in sorted(usual, key=lambda axes: self.facts.get("batch_first") is False and axes != "TBD")
        ]

    def tokens(self) -> Stream:
        tables = [table.num_embeddings for table in token_tables(self.built.obj)]
        known = self.built.only is not None and "vocab" in self.facts
        vocabulary = self.facts.get("vocab", 16) if known or not tables else min(tables)
        usable = [token for token in range(min(vocabulary, 400)) if token not in self.facts["special"]]
        return Stream(tuple(usable[SMALL_TOKENS:-1] if len(usable) > 3 * SMALL_TOKENS else usable[1:] or usable))

    def features(self) -> list[Stream]:
        if "width" in self.profile:
            return [Stream(width=self.profile.value("width"))]
        return [Stream(width=width) for width in widths(self.built.obj, self.facts) or [self.sizes.width]]

    def lengths(self) -> list[int]:
        first = 9 if self.facts.get("heads") == 7 else 7
        given = [self.facts.get("length"), 2 * self.facts.get("window", 0)]
        return list(dict.fromkeys([first, 12, 16, *(n for n in given if type(n) is int and 1 < n <= 1024), 64, 128, 6]))


def find_call(draft: Draft) -> Subject:
    """The first layout that mixes positions and not samples, or else the one nearest to that."""
    found: list[tuple[tuple[int, ...], Subject]] = []
    for streams, layout in _inputs(draft):
        subject = _first_that_runs(draft, streams, layout)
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
            *(Stream(width=width) for width in (64, 32, 128)),
        ]
        packed = ("BT(HD)",) if draft.signature.first("heads") or "heads" in draft.facts else ()
        yield from (
            (streams, layout) for layout in draft.layouts((*FUNCTION_LAYOUTS[:2], *packed, *FUNCTION_LAYOUTS[2:]))
        )
        return
    if holds in (None, "image") and "patch" in draft.facts and "image" in draft.facts:
        channels, patch = draft.facts.get("colours", 3), draft.facts["patch"]
        yield [Stream(width=channels * patch**2)], Patches("BCHW", channels, patch)
    if holds == "tokens" or (holds is None and kind == "model"):
        yield from (([draft.tokens()], layout) for layout in draft.layouts(TOKEN_LAYOUTS))
    if holds in (None, "features"):
        yield from ((draft.features(), layout) for layout in draft.layouts(MODULE_LAYOUTS))


def _first_that_runs(draft: Draft, streams: list[Stream], layout: Layout) -> Subject | None:
    signature, kind = draft.signature, draft.profile.value("kind")
    keys = signature.first("keys")
    qkv = kind == "attention-function" or bool(keys and signature.first("values"))
    needs_memory = bool(keys) and not qkv and (keys.required or signature.parameters[0] is keys)  # type: ignore[union-attr]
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
    for stream, memory, length, (_, extra), filler in likeliest_first(streams, memories, lengths, extras, fillers):
        supplied = roles.plain_suppliers(signature, layout, draft.sizes, stream.width or draft.sizes.width) | extra
        subject = draft.subject(
            replace(base, suppliers=supplied, fillers=filler),
            stream,
            length,
            memory=(memory or stream) if needs_memory else None,
            needs_memory=needs_memory,
            headed=kind == "attention-function",
            **({"memory_length": draft.built.memory[2]} if draft.built.memory else {}),
        )
        if (read := _readable(draft, subject)) is not None:
            return _best_tables(read, extras)
    return None


def _extras(draft: Draft) -> Iterator[tuple[str, dict[str, Supplier]]]:
    """Rotary tables and position ids, where the call cannot do without them."""
    head_width = draft.facts.get("head_width") or draft.features()[0].width // draft.facts.get(
        "heads", draft.sizes.heads
    )  # type: ignore[operator]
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


def _readable(draft: Draft, subject: Subject) -> Subject | None:
    """The subject with a reader for its output, if it runs and returns one."""
    inputs = subject.draw(subject.probe)
    try:
        call = subject.run(inputs)
    except Refused as error:
        draft.errors.append(error)
        return None
    layout = subject.convention.layout
    others = (
        [Layout(axes) for axes in ("BHTD", "BTHD", "BT(HD)")]
        if subject.headed
        else [Layout("(BT)D")] * bool(subject.stream.tokens)
    )
    count = len(float_tensors(call.raw))
    readers = [Output(index, each) for index in range(min(count, 3)) for each in (layout, *others)]
    fitting = [(reader, out) for reader in readers if (out := reader(call.raw, inputs)) is not None]
    same = [reader for reader, out in fitting if out.shape == inputs.x.shape]
    chosen = next(iter(same or [reader for reader, _ in fitting]), None)
    if subject.kind in ("model", "layer") and draft.profile.value("output") != "sequence":
        pooled = Output()(call.raw, inputs)
        whole = isinstance(layout, Patches) or (
            pooled is not None and pooled.numel() // inputs.batch == float_tensors(call.raw)[0].size(-1)
        )
        if pooled is not None and whole and (chosen is None or chosen.index):
            labels = draft.signature.first("labels")
            if labels and subject.stream.tokens and not subject.memo.get("labelled"):
                always = subject.convention.supplying(**{labels.name: roles.labels(labels, layout, always=True)})
                labelled = replace(subject, convention=always, profile=Profile(subject.profile))
                labelled.memo["labelled"] = True
                if (full := _readable(replace(draft, errors=[]), labelled)) and not full.pooled:
                    return full
            subject.profile.note("output", "pooled", "probed")
            return subject
    if chosen is None:
        try:
            call.out  # noqa: B018
        except Misshapen as error:
            draft.errors.append(error)
        else:
            draft.errors.append(Misshapen("its output has no axis for the positions"))
        return None
    return replace(subject, convention=replace(subject.convention, read=chosen))


def _best_tables(subject: Subject, extras: list[tuple[str, dict[str, Supplier]]]) -> Subject:
    """Of our own rotary tables, the first under which attention sees distances alone. A helper's are kept."""
    if not any(description for description, _ in extras) or (extras[0][0] == "" and _same(subject, extras[0][1])):
        return subject
    inputs = subject.draw(subject.probe)
    running = []
    for description, extra in extras:
        other = replace(subject, convention=subject.convention.supplying(**extra), profile=Profile(subject.profile))
        if description and (out := attempt(other, inputs)) is not None:
            other.profile.note("tables", description, "probed")
            shifted = (
                attempt(other, replace(inputs, offset=3)) if not subject.convention.fillers else _shifted(other, inputs)
            )
            if description.startswith("from") or (shifted is not None and alike(shifted, out)):
                return other
            running.append(other)
    return running[0] if running else subject


def _same(subject: Subject, extra: dict[str, Supplier]) -> bool:
    return not any(hasattr(supplier, "tables") for supplier in subject.convention.suppliers.values())


def _shifted(subject: Subject, inputs: Inputs) -> torch.Tensor | None:
    tables = {
        name: supply(replace(inputs, offset=3), subject.dtype)
        for name, supply in subject.convention.suppliers.items()
        if hasattr(supply, "tables")
    }
    return attempt(subject, replace(inputs, extra=tables))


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
    """Record what was found, and learn the optional memory and the limits on length."""
    profile, layout = subject.profile, subject.convention.layout
    profile.note(
        "input", "image" if isinstance(layout, Patches) else "tokens" if subject.stream.tokens else "features", "probed"
    )
    if not isinstance(layout, Patches):
        profile.note("layout", layout.axes, "config" if "batch_first" in draft.facts else "probed")
    if subject.kind in ("model", "layer"):
        profile.note("output", "sequence", "probed")
    subject = replace(subject, lengths=find_lengths(subject, isinstance(layout, Patches)))
    if subject.memory is None and "keys" in subject.convention.roles:
        subject = _optional_memory(draft, subject)
    if draft.built.memory:
        return replace(subject, memory_lengths=Lengths(subject.probe.memory, subject.probe.memory))
    return replace(subject, memory_lengths=subject.lengths) if subject.memory else subject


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
            if says("cross", *subject.modules):  # without a memory, that sublayer may attend to the input, unmasked
                return replace(other, needs_memory=True)
            return subject if alike(out, subject(subject.draw(subject.probe))) else other
    return subject


def find_lengths(subject: Subject, fixed: bool = False) -> Lengths:
    probe = subject.probe

    def runs(length: int) -> bool:
        return attempt(subject, subject.draw(replace(probe, batch=min(probe.batch, 2), length=length))) is not None

    step = 1
    if fixed or probe.length not in (7, 9):
        divisors = [size for size in range(2, probe.length + 1) if probe.length % size == 0]
        step = (
            0
            if fixed
            else next(
                (s for s in (1, *divisors) if runs(probe.length + s) or (s < probe.length and runs(probe.length - s))),
                0,
            )
        )
    elif not runs(probe.length + 1) and not runs(probe.length - 1):
        step = 0
    if not step:
        lengths = Lengths(probe.length, probe.length)
    else:
        least = next((length for length in range(step, probe.length, step) if runs(length)), probe.length)
        most = Lengths.most
        if not runs(beyond := -(-72 // step) * step):
            most = probe.length
            while beyond - most > step:
                middle = (most + beyond) // 2 // step * step
                most, beyond = (middle, beyond) if runs(middle) else (most, middle)
        stated = subject.facts.get("length")
        lengths = Lengths(least, min(most, stated) if type(stated) is int and stated >= probe.length else most, step)
    limits = [f"from {lengths.least}"] * (lengths.least > 1) + [f"up to {lengths.most}"] * (lengths.most < Lengths.most)
    if limits:
        subject.profile.note("lengths", " ".join(limits + [f"in steps of {step}"] * (step > 1)), "probed")
    return lengths
