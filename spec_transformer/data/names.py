"""From a name to its meaning, by the table in names.toml."""

import re
from functools import cache

from .catalogue import read_table

_TABLE: dict[str, dict[str, str]] = read_table("names.toml")


@cache
def words(name: str) -> str:
    """The name as lower-case words: `nEmbd`, `n_embd` and `N_EMBD` all give "n embd"."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


@cache
def role(section: str, name: str) -> str | None:
    """What a parameter of a "constructor" or of a "call" stands for, or what a "method" does."""
    if section == "constructor" and name == "N":  # the paper's number of layers; a small n is a length
        return "depth"
    return next((found for found, pattern in _TABLE[section].items() if re.search(pattern, words(name))), None)


def has_role(section: str, name: str, *wanted: str) -> bool:
    """As comparing `role`, but for most names without compiling every pattern, which takes a while."""
    return any(re.search(_TABLE[section][found], words(name)) and role(section, name) == found for found in wanted)


def says(trait: str, *names: str) -> bool:
    """Whether any of the names suggests the trait."""
    return any(_says(trait, name) for name in names)


@cache
def _says(trait: str, name: str) -> bool:
    return bool(re.search(_TABLE["says"][trait], words(name)))
