"""Finding the forms in which each mask parameter hides keys."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ...data.names import role, says
from ...data.profile import Profile
from ...primitives.probing import added_tokens
from ...subject import Port, Slot, Subject
from ...subject.code import strings_used
from ...subject.convention import Filler
from ...subject.masks import ENCODER_SHAPES, KEY_SHAPES, PAIR_SHAPES
from ..signatures import entry_point, takes_any
from .mask_trials import Prober, Trial
from .pad_ids import pad_ports
from .roles import Signature

MOST_GUESSES = 2  # optional parameters of unknown meaning that are tried as masks


def find_masks(subject: Subject, signature: Signature) -> Subject:
    """The subject with its masks. Where it adds a class token, a mask may have to cover that too."""
    if signature.having("mask") and any(added := added_tokens(subject)):
        covering = replace(subject.calling(added=added), profile=Profile(subject.profile), problems={})
        plain = [
            trial for p in signature.having("mask") for trial in _search(subject, p.name, [Prober(subject, False)])
        ]
        if not plain and (found := _find_masks(covering, signature)).ports:
            return found
    return _find_masks(subject, signature)


def _find_masks(subject: Subject, signature: Signature) -> Subject:
    """A parameter that is known to be a mask and hides under no form is kept in its likeliest one, to fail."""
    probers = [Prober(subject, memory) for memory in _maskable_sides(subject)]
    named = [p.name for p in signature.having("mask") if subject.profile.value(f"mask.{p.name}") != "unused"]
    guessed = [p.name for p in signature.having("bias")] + ([] if named else _keyword_masks(subject))
    unnamed = [] if named else [p.name for p in signature.having(None) if p.default is None][:MOST_GUESSES]
    named = list(dict.fromkeys([*named, *_declared(subject)]))
    found = {name: _search(subject, name, probers) for name in [*named, *guessed, *unnamed]}
    named += [name for name in unnamed if name not in named and any(trial.masks_something for trial in found[name])]

    ports = [trial.port for trials in found.values() for trial in trials if trial.good]
    if subject.needs_memory:
        ports += _joint_ports(_without_port(named, ports), probers[-1])
    for name in _without_port(named, ports):
        # An encoder calls its own sequence the source, so the name alone does not show that a mask is for another.
        for_a_memory = says("source", name) and len(named) > 1 and (subject.takes("keys") or not found[name])
        for_queries = subject.bare and subject.needs_memory and ports and not found[name]
        if (for_a_memory and subject.memory is None) or (for_queries and not says("source", name)):
            continue
        if trials := found[name] or _search_where_sizes_coincide(subject, name, probers[0].memory):
            ports.append(trials[0].port)
        else:
            subject.problems["mask"] = (
                f"`{name}` raised an exception on every form of mask. Give its form with --declare "
                f"mask_shape.{name}=SHAPE, or say --declare mask.{name}=unused"
            )
    return _with_ports(subject, ports + pad_ports(subject, ports))


def _maskable_sides(subject: Subject) -> list[bool]:
    if subject.needs_memory and subject.bare:
        return [True]
    return [False, True] if subject.memory else [False]


def _declared(subject: Subject) -> list[str]:
    entries = {key: entry.value for key, entry in subject.profile.items() if key.startswith("mask.")}
    return [key.removeprefix("mask.") for key, meaning in entries.items() if meaning != "unused"]


def _keyword_masks(subject: Subject) -> list[str]:
    """Masks that `**kwargs` may hide: those that its code spells out, or else the usual name."""
    function = entry_point(subject.obj, subject.convention.method)
    if not takes_any(function):
        return []
    return [word for word in strings_used([function]) if word.isidentifier() and role("call", word) == "mask"] or [
        "mask"
    ]


def _without_port(names: list[str], ports: list[Port]) -> list[str]:
    served = {slot.name for port in ports for slot in port.slots}
    return [name for name in names if name not in served]


def _with_ports(subject: Subject, ports: list[Port]) -> Subject:
    """Note the ports in the profile, and give the required masks the forms that were found."""
    fillers = dict(subject.convention.fillers)
    for name in dict.fromkeys(slot.name for port in ports for slot in port.slots):
        forms = [Filler(slot, port.memory) for port in ports for slot in port.slots if slot.name == name]
        subject.profile.note(f"mask.{name}", forms[0].slot.meaning, "probed")
        subject.profile.note(f"mask_shape.{name}", "+".join(dict.fromkeys(form.slot.shape for form in forms)), "probed")
        if name in fillers:
            fillers[name] = forms[0]
    return replace(subject.calling(fillers=fillers), ports=tuple(ports))


def _meanings(subject: Subject, name: str) -> list[str]:
    """Likeliest first."""
    if f"mask.{name}" in subject.profile:
        return [subject.profile.value(f"mask.{name}")]
    if says("lengths", name):
        return ["lengths"]
    if role("call", name) == "bias":
        return ["additive"]
    booleans = ["true=hide", "true=keep"] if says("padding", name) else ["true=keep", "true=hide"]
    return [*booleans, "additive", "1=keep", "1=hide"]


def _shape_families(subject: Subject, name: str) -> list[tuple[str, ...]]:
    """A parameter may take one shape from each family."""
    if _meanings(subject, name) == ["lengths"]:
        return [("BK",)]
    if f"mask_shape.{name}" in subject.profile:
        return [(shape,) for shape in subject.profile.value(f"mask_shape.{name}").split("+")]
    if says("padding", name):  # it takes pairs only in place of keys
        return [KEY_SHAPES + PAIR_SHAPES]
    return [PAIR_SHAPES, KEY_SHAPES] if says("own", name) else [KEY_SHAPES, PAIR_SHAPES]


def _search(subject: Subject, name: str, probers: list[Prober]) -> list[Trial]:
    """The good trials: one for each family of shapes and sequence. Failing that, the one nearest to good."""
    if len(probers) > 1 and not subject.bare and says("source", name) != says("own", name):
        probers = [prober for prober in probers if prober.memory == says("source", name)]
    meanings = _meanings(subject, name)
    good: list[Trial] = []
    tried: list[Trial] = []
    for prober, shapes in itertools.product(probers, _shape_families(subject, name)):
        ports = (Port((Slot(name, *form),), prober.memory) for form in itertools.product(shapes, meanings))
        for trial in filter(None, map(prober, ports)):
            tried.append(trial)
            if trial.good:
                good.append(trial)
                meanings = [trial.port.slots[0].meaning]  # one parameter has one meaning, in any shape
                break
    if not good:
        return [max(tried, key=lambda trial: trial.rank)] if tried else []
    if any(trial.port.replaces_causal for trial in good):
        good = [trial for trial in good if trial.port.per_query]
    prober = next(prober for prober in probers if prober.memory == good[-1].port.memory)
    entry = subject.profile.get(f"mask.{name}")
    if entry and entry.origin == "known":  # a library's forms are all listed
        return good
    return list(dict.fromkeys([*good, *_second_forms(good[-1].port, prober)]))


def _second_forms(port: Port, prober: Prober) -> Iterator[Trial]:
    """Forms that often take another code path: one mask for all heads and samples, and floats in place of booleans."""
    if "(BH)" in port.slots[0].shape and (shared := prober(port.with_slots(shape="QK"))) and shared.good:
        yield shared
    if (additive := prober(port.with_slots(meaning="additive"))) and additive.good and additive.exact:
        yield additive


def _search_where_sizes_coincide(subject: Subject, name: str, memory: bool) -> list[Trial]:
    """A mask that is broadcast over the wrong axis runs only with as many samples as heads."""
    if "heads" not in subject.facts:
        return []
    lucky = replace(subject, probe=replace(subject.probe, batch=subject.facts["heads"]))
    return _search(subject, name, [Prober(lucky, memory)])


def _joint_ports(names: list[str], prober: Prober) -> Iterator[Port]:
    """Masks that hide the source only together: one for the encoder, one for the attention over its output."""
    shapes = [("BK", "BK"), ("B11K", "B11K"), ("B1K", "B1K")]
    for shape in ENCODER_SHAPES:
        shapes += [(shape, shape.replace("S", "Q")), (shape.replace("S", "Q"), shape)]
    for first, second in itertools.combinations(names, 2):
        if says("padding", first) != says("padding", second) or says("own", first, second):
            continue
        for (one, other), meaning in itertools.product(shapes, _meanings(prober.subject, first)):
            trial = prober(Port((Slot(first, one, meaning), Slot(second, other, meaning)), memory=True))
            if trial and trial.good:
                yield trial.port
                break
