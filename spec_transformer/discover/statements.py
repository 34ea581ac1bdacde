"""The profile entries that are stated before anything is probed."""

from typing import Any

from ..data.catalogue import read_table
from ..data.profile import Entry, Profile, parse_declaration
from ..data.request import Target
from ..subject.modules import type_name, walk
from .build import Built

KNOWN: list[dict[str, Any]] = read_table("known.toml")["variant"]


def statements(built: Built, target: Target) -> tuple[Profile, list[str]]:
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
