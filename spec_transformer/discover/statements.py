"""The profile entries that are stated before anything is probed."""

from typing import Any

from ..data.catalogue import read_table
from ..data.errors import did_you_mean
from ..data.profile import Profile, parse_declaration
from ..data.request import Target
from ..subject import Subject
from ..subject.modules import type_name, walk
from .construct import Built
from .signatures import entry_point, parameters, takes_any

KNOWN: list[dict[str, Any]] = read_table("known.toml")["variant"]


def statements(built: Built, target: Target) -> tuple[Profile, list[str]]:
    """What the user, a baseline and the list of known variants say, in that order of rank."""
    profile = Profile()
    for key, value in (target.pinned | target.declared).items():
        profile.note(key, parse_declaration(key, value), "declared")
    if "causal" in target.declared and "causal_by" not in target.declared:
        profile.pop("causal_by", None)  # a baseline's answer was to another question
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
