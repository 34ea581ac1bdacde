"""The error whose message is meant for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class NoVerdict(Exception):
    """Bad usage, or a target that cannot be loaded, built or called. The message names the cause and the fix."""


def unknown(what: str, word: str, known: Iterable[str]) -> NoVerdict:
    """The error for a word outside a fixed list, with the nearest match or else the list."""
    choices = sorted(known)
    near = get_close_matches(word, choices, n=1, cutoff=0.5)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."
    return NoVerdict(f"unknown {what} {word!r}. {hint}")
