"""The steps of discovery, in order."""

from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from ..data.catalogue import select
from ..data.errors import NoVerdict
from ..data.profile import Profile
from ..data.request import Options, Target
from ..data.text import capitalised
from ..subject import Subject
from ..subject.accelerator import guarded
from ..subject.modules import walk, weights
from . import facts, hf, kinds, load
from .call import roles
from .call.caches import find_cache
from .call.draft import Draft, Uncallable
from .call.limits import find_limits
from .call.masks import find_masks
from .call.memory import find_memory
from .call.placement import find_running_call, usable_device
from .causality import find_causal, vet_causal_flag, without_causal_memory
from .construct import Built
from .frameworks import adapt
from .objects import builds, copied
from .signatures import entry_point, parameters
from .sizes import Sizes
from .statements import confine_known_variants, statements, stray_masks
from .traits import find_traits, neutral_gain
from .weights import redraw
from .windows import find_window
from .wrappers import asking_for_wrapper

DEEP_LENGTH = 2200  # a position table must outlast deep effort's longest case
TF32 = (
    "Its float32 products are rounded to TF32, so it was held to 10 bits of precision. For float32's 23, give Triton's "
    'tl.dot input_precision="ieee". To fail it for this, say --declare products=float32.'
)
CACHE_USERS = ("cache", "mask.combines")


@dataclass
class Prepared:
    subject: Subject
    built: Built
    notes: list[str]


class NotCalled(NoVerdict):
    """A target that was built, and that raised on every call that was tried."""


class Misshaping(NoVerdict):
    """An attention that runs, and under no layout returns one result per position."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(f"{capitalised(message)}.")
        self.kind = kind


def usual_sizes(options: Options) -> Sizes:
    return Sizes(length=DEEP_LENGTH) if options.effort == "deep" else Sizes()


def prepare(target: Target, options: Options, live: object = None, sizes: Sizes | None = None) -> Prepared:
    """The first build that can be called. Raises NoVerdict if there is none.

    Unless a device was asked for, a target that no call runs on the CPU is built again for CUDA, if there is one.
    """
    sizes = sizes or usual_sizes(options)
    try:
        with chdir(Path.cwd()):  # the target's file may move to another folder, to be built there
            return _first_callable_build(target, options, live, sizes)
    except NotCalled:
        if options.device or not torch.cuda.is_available():
            raise
    with chdir(Path.cwd()):
        prepared = _first_callable_build(target, replace(options, device="cuda"), live, sizes)
    prepared.subject.profile.note("device", "cuda", "probed")
    return prepared


def _first_callable_build(target: Target, options: Options, live: object, sizes: Sizes) -> Prepared:
    if options.device:
        usable_device(options.device)  # before a constructor is given it, and fails less clearly
        sizes = replace(sizes, device=options.device)
    unbuilt: list[NoVerdict] = []
    uncalled: dict[str, NotCalled] = {}  # by the expression that built it
    for built in builds(target, options, live, sizes):
        if isinstance(built, NoVerdict):
            unbuilt.append(built)
        elif built.text not in uncalled:
            try:
                return _discover(built, target, options, sizes)
            except Uncallable as error:
                if error.misshapen and error.kind.startswith("attention"):
                    raise Misshaping(str(error), error.kind) from None
                if error.undefined and load.RECORD.missing:
                    raise NoVerdict(f"it raises {error}. {load.RECORD.missing[0]}") from None
                uncalled[built.text] = NotCalled(asking_for_wrapper(built, str(error)))
    raise [*uncalled.values(), *unbuilt][0]


def _discover(built: Built, target: Target, options: Options, sizes: Sizes) -> Prepared:
    built, sizes = adapt(hf.recognise(built)), replace(sizes, own_head_width=None)
    profile = statements(built, target)
    kind_is_stated = "kind" in profile
    draft = _draft(built, profile, options, sizes)
    draft.facts["pinned"] = set(target.pinned)
    with guarded(draft.device), load.diverting_writes_of_calls():
        subject, notes = _probe(draft, options, kind_is_stated)
    return Prepared(subject, built, [*built.notes, *notes, *stray_masks(target, subject)])


def _probe(draft: Draft, options: Options, kind_is_stated: bool) -> tuple[Subject, list[str]]:
    """All that only calls can show about the target, and the notes that the reader must see."""
    draft, subject = _first_reading_that_runs(draft, options)
    names, signature, notes = draft.names, draft.signature, []
    subject = find_limits(subject)
    notes += confine_known_variants(subject)
    if subject.tf32:
        notes.append(TF32)
    if not kind_is_stated:
        subject.profile["kind"] = kinds.by_structure(subject, names)
    subject = neutral_gain(find_memory(draft, subject))
    if subject.kind not in ("norm", "position"):
        subject = vet_causal_flag(find_masks(subject, signature))
        notes += find_causal(subject, signature, names)
        subject = find_window(without_causal_memory(subject), signature, names)
        if set(select(options.only)) & set(select(CACHE_USERS)):
            subject = find_cache(subject, signature, draft.sizes)
    notes += find_traits(subject, signature, names)
    return subject, notes


def _first_reading_that_runs(draft: Draft, options: Options) -> tuple[Draft, Subject]:
    other = replace(draft, signature=draft.signature.with_lengths_as_masks())
    try:
        return draft, find_running_call(draft, options)
    except Uncallable:
        if other.signature != draft.signature and draft.kind != "position":
            with suppress(Uncallable):
                return other, find_running_call(other, options)
        raise


def _draft(built: Built, profile: Profile, options: Options, sizes: Sizes) -> Draft:
    """Our own copy of the target, in eval mode, with all that can be learnt without calling it."""
    if "kind" not in profile:
        profile.note("kind", kinds.by_name(built.obj, facts.names(built)), "name")
    if any(map(nn.parameter.is_lazy, weights(built.obj).values())):
        raise NoVerdict("it has lazy weights, which have no size yet. Point at a function that builds and calls it.")
    obj = built.obj if built.owned else copied(built)
    if not options.pretrained:
        redraw(list(walk(obj).values()), options.seed)
    if isinstance(obj, nn.Module):
        obj.eval()
    given = parameters(entry_point(obj, profile.value("method", "")))
    if built.only is not None:
        given = [replace(p, positional=False) for p in given if p.name in built.only]
    signature = roles.read(given, obj, profile.value("kind"))
    known = facts.gather(built) | {"shifts_labels": signature.optional_decoder_input}
    lies_on = next((weight.device for weight in weights(obj).values()), torch.device("cpu"))
    device = usable_device(options.device) if options.device else lies_on
    return Draft(replace(built, obj=obj), signature, profile, known, sizes, torch.float32, device, options.seed)
