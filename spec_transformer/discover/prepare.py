"""The steps of discovery, in order."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ..data.catalogue import read_table
from ..data.errors import NoVerdict
from ..data.profile import Entry, Profile, parse_declaration
from ..data.request import Options, Target
from ..subject import Refused, Subject
from ..subject.modules import duplicate, type_name, walk, weights
from ..subject.routes import always_causal
from ..subject.subject import convert, refusals
from . import facts, hf, kinds, load, roles
from .build import Built, TooLarge, builders, construct
from .caches import Sizer, find_cache, methods
from .calls import find_call, find_memory
from .draft import Draft, Uncallable
from .frameworks import adapt
from .intent import find_causal, find_window, vet_causal_flag
from .limits import find_limits
from .masks import find_masks
from .positions import find_position_call
from .signatures import entry_point, parameters
from .sizes import Sizes
from .traits import find_traits, neutral_gain
from .weights import redraw
from .wrappers import asking_for_wrapper

KNOWN: list[dict[str, Any]] = read_table("known.toml")["variant"]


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
    for built in _builds(target, options, live, sizes):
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


def _builds(target: Target, options: Options, live: object, sizes: Sizes) -> Iterator[Built | NoVerdict]:
    if live is None and target.name.startswith("hf:"):
        yield hf.build(target.name[3:], target.arguments, options, sizes)
        return
    obj, name = live, type_name(live)
    if live is None:
        source, attribute = load.split(target.name)
        if attribute is None:
            raise NoVerdict(f"{target.name} names a whole file. Name one thing in it, as in {target.name}:Name.")
        obj, name = load.lookup(load.import_source(source), attribute), attribute
    if not callable(obj):
        raise kinds.not_a_transformer(name, f"it is a {type(obj).__name__}, which cannot be called")
    if not kinds.is_factory(obj):
        if target.arguments:
            raise NoVerdict(
                f"{name} is not built here, so it takes no arguments. Leave out {', '.join(target.arguments)}."
            )
        yield Built(obj, name, name.rpartition(".")[2], imports={name.partition(".")[0]: ""}, owned=False)
        return
    for builder in builders(obj, sizes, target.arguments):
        torch.default_generator.manual_seed(options.seed)
        try:
            built = construct(obj, builder, limited=not options.pretrained)
        except TooLarge as error:
            yield NoVerdict(f"{name}: {error}")
        except NoVerdict as error:
            yield error
        except Exception as error:
            yield NoVerdict(
                f"{name} could not be built: {type(error).__name__}: {error}. Give the arguments that it needs with "
                "--arg NAME=VALUE, or point at a function without arguments that returns it built."
            )
        else:
            if not callable(built.obj):
                raise kinds.not_a_transformer(name, f"it gives a {type(built.obj).__name__}, which cannot be called")
            yield built


def _stated(built: Built, target: Target) -> tuple[Profile, list[str]]:
    """What the user, a baseline and the list of known variants say, in that order of rank."""
    profile = Profile(
        {
            key: Entry(parse_declaration(key, value), "declared")
            for key, value in {**target.pinned, **target.declared}.items()
        }
    )
    if "causal" in target.declared and "causal_by" not in target.declared:
        profile.pop("causal_by", None)
    code = {f"{cls.__module__}.{cls.__name__}" for cls in map(type, walk(built.obj).values())}
    code.add(f"{getattr(built.obj, '__module__', '')}.{type_name(built.obj)}")
    notes = []
    for variant in KNOWN:
        if any(name.startswith(tuple(variant["code"])) for name in code):
            notes.append(f"Known variant. {variant['reason']}")
            for key, value in variant["declare"].items():
                profile.note(key, value, "known")
    for key, entry in built.entries.items():
        profile.note(key, entry.value, entry.origin)
    return profile, notes


def _discover(built: Built, target: Target, options: Options, sizes: Sizes) -> Prepared:
    built = adapt(hf.recognise(built))
    profile, notes = _stated(built, target)
    names = facts.names(built)
    stated_kind = "kind" in profile
    kind = profile.value("kind") or profile.note("kind", kinds.by_name(built.obj, names), "name")
    own = next(iter(weights(built.obj).values()), torch.empty(0))
    device = _device(options.device) if options.device else own.device
    obj = built.obj if built.owned else _copied(built)
    if not options.pretrained:
        redraw(list(walk(obj).values()), options.seed)
    if isinstance(obj, nn.Module):
        obj.eval()
    given = parameters(entry_point(obj, profile.value("method", "")))
    signature = roles.read([p for p in given if built.only is None or p.name in built.only], obj, kind)
    if built.only is not None:
        signature = replace(signature, parameters=tuple(replace(p, positional=False) for p in signature.parameters))
    known = facts.gather(built) | {
        "vocabulary": max((table.num_embeddings for table in facts.token_tables(obj)), default=built.facts.get("vocab"))
    }
    x = signature.first("x")
    known["shifts_labels"] = bool(x and not x.required and signature.first("keys") and signature.parameters[0] is not x)
    draft = Draft(replace(built, obj=obj), signature, profile, known, sizes, torch.float32, device, options.seed)
    try:
        subject = find_limits(_callable(draft, options, names))
    except Uncallable:
        if options.device or device.type != "cpu" or not torch.cuda.is_available():
            raise
        subject = find_limits(_callable(replace(draft, device=_device("cuda")), options, names))
        subject.profile.note("device", "cuda", "probed")
    if not stated_kind:
        subject.profile["kind"] = kinds.by_structure(subject, names)
    subject = find_memory(draft, subject)
    if subject.kind not in ("norm", "position"):
        subject = vet_causal_flag(find_masks(subject, signature))
        notes += find_causal(subject, signature, names)
        if subject.bare and always_causal(subject):  # over a second sequence, where "later" begins is a convention
            ports = tuple(port for port in subject.ports if not port.memory)
            subject = replace(subject, ports=ports, memory=subject.memory if subject.headed else None)
        subject = find_cache(find_window(subject, signature, names), signature, sizes)
    else:
        subject = neutral_gain(subject)
    find_traits(subject, signature, names)
    used = {*subject.convention.suppliers, *(slot.name for port in subject.ports for slot in port.slots)}
    idle = [p.name for p in signature.having(None, "other", "bias", "condition", "table") if p.default is None]
    if untried := [name for name in idle if name not in used]:
        subject.profile.note("untried", ", ".join(untried), "probed")
    return Prepared(subject, built, notes)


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


def _copied(built: Built) -> Any:
    try:
        return duplicate(built.obj, share_weights=False)
    except Exception as error:
        raise NoVerdict(
            f"{built.name} cannot be copied ({type(error).__name__}: {error}), and checks never touch the original. "
            "Pass its class, or give it a __deepcopy__ method."
        ) from error


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0][:200]
        raise NoVerdict(
            f"the device {name!r} cannot be used: {reason}. Leave out --device to run on the CPU."
        ) from None
