"""The steps of discovery, in order."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ..data.errors import NoVerdict
from ..data.profile import Profile
from ..data.request import Options, Target
from ..subject import Refused, Subject
from ..subject.modules import duplicate, walk, weights
from ..subject.subject import convert, refusals
from . import facts, hf, kinds, roles
from .build import Built
from .caches import Sizer, find_cache, methods
from .calls import find_call, find_memory
from .draft import Draft, Uncallable
from .frameworks import adapt
from .intent import find_causal, find_window, vet_causal_flag, without_causal_memory
from .limits import find_limits
from .masks import find_masks
from .objects import builds, copied
from .positions import find_position_call
from .signatures import entry_point, parameters
from .sizes import Sizes
from .statements import statements
from .traits import find_traits, neutral_gain
from .weights import redraw
from .wrappers import asking_for_wrapper


@dataclass
class Prepared:
    subject: Subject
    built: Built
    notes: list[str]


def prepare(target: Target, options: Options, live: object = None, sizes: Sizes | None = None) -> Prepared:
    """Raises NoVerdict if the target cannot be loaded, built or called."""
    sizes = sizes or (Sizes(length=2200) if options.effort == "deep" else Sizes())
    first_error: NoVerdict | None = None
    tried: set[str] = set()
    for built in builds(target, options, live, sizes):
        if isinstance(built, NoVerdict):
            first_error = first_error or built
            continue
        if built.text in tried:
            continue
        tried.add(built.text)
        try:
            return _discover(built, target, options, sizes)
        except Uncallable as error:
            if error.misshapen and error.kind.startswith("attention"):
                raise Misshaping(str(error), error.kind) from None
            if not isinstance(first_error, NeedsWrapper):
                first_error = NeedsWrapper(asking_for_wrapper(built, str(error)))
    assert first_error is not None
    raise first_error


class NeedsWrapper(NoVerdict):
    """It was built, and no way to call it was found."""


class Misshaping(NoVerdict):
    """An attention that runs, and under no layout returns one result per position."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(f"{message[0].upper()}{message[1:]}.")
        self.kind = kind


def _draft(built: Built, profile: Profile, options: Options, sizes: Sizes) -> Draft:
    """Our own copy of the target, in eval mode, with all that can be learnt without calling it."""
    kind = profile.value("kind") or profile.note("kind", kinds.by_name(built.obj, facts.names(built)), "name")
    lies_on = next(iter(weights(built.obj).values()), torch.empty(0)).device
    obj = built.obj if built.owned else copied(built)
    if not options.pretrained:
        redraw(list(walk(obj).values()), options.seed)
    if isinstance(obj, nn.Module):
        obj.eval()
    given = parameters(entry_point(obj, profile.value("method", "")))
    if built.only is not None:
        given = [replace(p, positional=False) for p in given if p.name in built.only]
    signature, known = roles.read(given, obj, kind), facts.gather(built)
    x = signature.first("x")
    known["shifts_labels"] = bool(x and not x.required and signature.first("keys") and signature.parameters[0] is not x)
    known["vocabulary"] = max((table.num_embeddings for table in facts.token_tables(obj)), default=known.get("vocab"))
    device = _device(options.device) if options.device else lies_on
    return Draft(replace(built, obj=obj), signature, profile, known, sizes, torch.float32, device, options.seed)


def _discover(built: Built, target: Target, options: Options, sizes: Sizes) -> Prepared:
    built = adapt(hf.recognise(built))
    profile, notes = statements(built, target)
    names, stated_kind = facts.names(built), "kind" in profile
    draft = _draft(built, profile, options, sizes)
    signature = draft.signature
    subject = find_limits(_on_some_device(draft, options, names))
    if not stated_kind:
        subject.profile["kind"] = kinds.by_structure(subject, names)
    subject = neutral_gain(find_memory(draft, subject))
    if subject.kind not in ("norm", "position"):
        subject = vet_causal_flag(find_masks(subject, signature))
        notes += find_causal(subject, signature, names)
        subject = find_window(without_causal_memory(subject), signature, names)
        subject = find_cache(subject, signature, sizes)
    find_traits(subject, signature, names)
    return Prepared(subject, built, notes)


def _on_some_device(draft: Draft, options: Options, names: list[str]) -> Subject:
    """A kernel that refuses the CPU is tried on CUDA."""
    try:
        return _callable(draft, options, names)
    except Uncallable:
        if options.device or draft.device.type != "cpu" or not torch.cuda.is_available():
            raise
    subject = _callable(replace(draft, device=_device("cuda")), options, names)
    subject.profile.note("device", "cuda", "probed")
    return subject


def _callable(draft: Draft, options: Options, names: list[str]) -> Subject:
    """The target behind a call that runs: in the dtype asked for, or else in the widest that it accepts."""
    obj, errors = draft.built.obj, []
    wanted = options.dtype or draft.profile.value("dtype")
    kernel = draft.profile.value("kind") in ("attention-function", "norm", "position") or not weights(obj)
    for name in [wanted] if wanted else ["float32", "bfloat16", "float16"][: 3 if kernel else 1]:
        for set_up in (False, True)[: 1 + bool(methods(obj, "setup"))]:
            dtype = getattr(torch, name)
            pristine = convert(obj, dtype, draft.device)
            if set_up:
                pristine = _set_up(draft, pristine)
            attempt = replace(draft, built=replace(draft.built, obj=duplicate(pristine)), dtype=dtype, errors=[])
            try:
                subject = (
                    find_position_call(attempt, names)
                    if draft.profile.value("kind") == "position"
                    else find_call(attempt)
                )
            except Uncallable as error:
                errors.append(error)
                continue
            if name != (wanted or "float32"):
                subject.profile.note("dtype", name, "probed")
            return replace(
                subject,
                pristine=pristine,
                fixed={**subject.fixed, **({"batch": subject.probe.batch} if set_up else {})},
            )
    raise errors[0]


def _set_up(draft: Draft, obj: Any) -> Any:
    """A copy with its caches allocated, for a target that cannot run before."""
    obj = duplicate(obj)
    sizer = Sizer.of(obj, draft.facts, draft.sizes, draft.dtype, draft.device)
    with suppress(Refused), refusals():
        for name in methods(obj, "setup"):
            sizer.method(name, obj, draft.batch(draft.lengths()[0]))
    return convert(obj, draft.dtype, draft.device)


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0][:200]
        raise NoVerdict(
            f"the device {name!r} cannot be used: {reason}. Leave out --device to run on the CPU."
        ) from None
