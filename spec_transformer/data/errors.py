"""The error whose message is meant for the user."""

from collections.abc import Iterable
from difflib import get_close_matches

NO_VERDICT = 2  # the exit status


class NoVerdict(Exception):
    """Bad usage, or a target that cannot be loaded, built or called. The message names the cause and the fix."""


def did_you_mean(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A question that offers the nearest known word. It is empty if none has this likeness, from 0 to 1."""
    by_lower_case = {choice.lower(): choice for choice in known}
    near = get_close_matches(word.lower(), list(by_lower_case), n=1, cutoff=likeness)
    return f"Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def unknown(what: str, word: str, known: Iterable[str], otherwise: str = "") -> NoVerdict:
    """The error for a word outside a fixed list. It gives the nearest match, or else `otherwise`, or else the list."""
    choices = sorted(set(known))
    hint = did_you_mean(word, choices) or otherwise or f"Choose from: {', '.join(choices)}."
    return NoVerdict(f"unknown {what} {word!r}. {hint}")
