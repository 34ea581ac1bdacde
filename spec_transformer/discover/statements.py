"""The profile entries that are stated before anything is probed."""

from collections.abc import Iterator
from typing import Any

from ..data.catalogue import read_table
from ..data.errors import did_you_mean
from ..data.profile import Profile, parse_declaration
from ..data.request import Target
from ..primitives.probing import fullest_trace
from ..primitives.stream import position_mixers
from ..subject import Subject
from ..subject.modules import inside, type_name, walk
from .construct import Built
from .signatures import entry_point, parameters, takes_any

KNOWN: list[dict[str, Any]] = read_table("known.toml")["variant"]


def statements(built: Built, target: Target) -> Profile:
    """What the user, a baseline and the list of known variants say, in that order of rank."""
    profile = Profile()
    for key, value in (target.pinned | target.declared).items():
        profile.note(key, parse_declaration(key, value), "declared")
    if "causal" in target.declared and "causal_by" not in target.declared:
        profile.pop("causal_by", None)  # a baseline's answer was to another question
    for variant, _ in _known_variants(built.obj):
        for key, value in variant["declare"].items():
            profile.note(key, value, "known")
    for key, entry in built.entries.items():
        profile.note(key, entry.value, entry.origin)
    return profile


def _known_variants(obj: Any) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Each entry of known.toml that lists the object or a module in it, with the paths of those modules."""
    classes = {path: f"{type(module).__module__}.{type_name(module)}" for path, module in walk(obj).items()}
    classes[""] = f"{getattr(obj, '__module__', '')}.{type_name(obj)}"
    for variant in KNOWN:
        if paths := [path for path, name in classes.items() if name.startswith(tuple(variant["code"]))]:
            yield variant, paths


def confine_known_variants(subject: Subject) -> list[str]:
    """Keep each known variant to its library's own modules, and return a note for each that applies.

    The scale and the norm are looked up part by part. Any other entry holds for the whole target, and so is dropped
    unless the library's modules run all of its attention.
    """
    notes, parts = [], []
    for variant, paths in _known_variants(subject.obj):
        trace = None if "" in paths else fullest_trace(subject)
        within = [any(inside(node.module, path) for path in paths) for node in position_mixers(trace)] if trace else []
        kept = []
        for key, value in variant["declare"].items():
            by_part = (key == "scale" and value != "free" and any(within)) or key == "norm"
            if all(within) or by_part:
                kept.append(key)
            elif key in subject.profile and subject.profile[key].origin == "known":
                del subject.profile[key]
        if kept:
            notes.append(f"Known variant. {variant['reason']}")
            parts += paths
    if parts:
        subject.facts["known_parts"] = parts
    return notes


def stray_masks(target: Target, subject: Subject) -> list[str]:
    """Notes on a misspelt `mask.NAME`, which pins nothing. It is no error, since targets can share declarations."""
    function = entry_point(subject.obj, subject.convention.method)
    taken = [parameter.name for parameter in parameters(function)]
    declared = [key.partition(".")[2] for key in target.declared if key.startswith(("mask.", "mask_shape."))]
    stray = [] if takes_any(function) else [name for name in dict.fromkeys(declared) if name not in taken]
    return [
        f"A mask `{name}` is declared, and it has no such parameter. {did_you_mean(name, taken)}".strip()
        for name in stray
    ]
