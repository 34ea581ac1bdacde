"""The public list of checks, in the order in which they are reported."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from .errors import unknown


@dataclass(frozen=True)
class Invariant:
    id: str
    holds: str  # what must hold
    method: str  # how it is tested
    core: bool = False
    long: bool = False  # its faults can wait for lengths in the thousands, so deep effort tries those
    refusable: bool = False  # a target that raises on all its inputs has a limit, and no error
    costly: bool = False  # it takes several times the memory of the weights

    @property
    def area(self) -> str:
        return self.id.partition(".")[0]


def read_table(name: str) -> dict:
    """One of the TOML files beside this module."""
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


CATALOGUE = {id: Invariant(id, **fields) for id, fields in read_table("catalogue.toml").items()}
AREAS = tuple(dict.fromkeys(invariant.area for invariant in CATALOGUE.values()))


def select(words: Iterable[str]) -> list[str]:
    """The check ids that these ids and areas name; all of them when there is no word."""
    wanted = set(words)
    for word in sorted(wanted - {*CATALOGUE, *AREAS}):
        raise unknown("check or area", word, [*CATALOGUE, *AREAS])
    return [id for id, invariant in CATALOGUE.items() if not wanted or wanted & {id, invariant.area}]
