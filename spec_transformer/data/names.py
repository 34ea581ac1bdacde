"""From a name to its role, by the table in names.toml."""

import re
from functools import cache

from .catalogue import read_table

_TABLE: dict[str, dict[str, str]] = read_table("names.toml")


@cache
def words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


@cache
def role(section: str, name: str) -> str | None:
    if section == "constructor" and name == "N":
        return "depth"
    return next((found for found, pattern in _TABLE[section].items() if re.search(pattern, words(name))), None)


def says(trait: str, *names: str) -> bool:
    return any(re.search(_TABLE["says"][trait], words(name)) for name in names)
