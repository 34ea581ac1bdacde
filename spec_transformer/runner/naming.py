"""When two names mean the same target, and how a report spells a path."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..discover.load import is_file, split


class Identity(NamedTuple):
    """The same for `model.py:GPT`, `./model.py:GPT` and its absolute spelling."""

    source: str
    attribute: str | None  # None for a bare file or module, which stands for all the Transformer code in it

    @property
    def whole_file(self) -> "Identity":
        return Identity(self.source, None)


def identity(name: str) -> Identity:
    if name.startswith("hf:"):
        return Identity(name, attribute="")
    source, attribute = split(name)
    if is_file(source):
        source = os.path.normcase(os.path.realpath(source.replace("\\", "/")))
    return Identity(source, attribute)


def is_bare(name: str) -> bool:
    """Whether the name is that of a file or module, and picks nothing in it."""
    return identity(name).attribute is None


class Selection:
    """The targets that some names stand for: `"model.py:GPT" in Selection(["model.py"])`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._identities = set(map(identity, names))

    def __contains__(self, name: object) -> bool:
        wanted = identity(str(name))
        return wanted in self._identities or wanted.whole_file in self._identities


def portable(file: str) -> str:
    """A source path that reads the same on every machine: from its package if installed, or else from here."""
    path = Path(re.split(r"(?:site|dist)-packages[\\/]", file)[-1])
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_posix()
