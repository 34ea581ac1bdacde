"""The text of `explain`."""

from collections.abc import Iterable, Iterator

from ..data.catalogue import AREAS, CATALOGUE, select
from ..data.errors import unknown
from ..data.profile import KEYS
from .terminal import Terminal

TYPE_NAMES = {bool: "yes, no", int: "a whole number", float: "a number", str: "text"}


def explain(word: str | None, screen: Terminal) -> Iterator[str]:
    """Everything that bears this name: `causal` is an area and a profile entry."""
    if word is None:
        yield from _columns({id: invariant.holds for id, invariant in CATALOGUE.items()}, screen)
        yield "\n`spec-transformer explain ID` says how a check is tested; `explain profile` lists the declarations."
    elif word == "profile":
        yield from _columns({key: _entry(key) for key in KEYS}, screen)
        yield "\nState any of them with --declare KEY=VALUE."
    elif word in (*CATALOGUE, *AREAS, *KEYS):
        sections = [_check(id, screen) for id in (select([word]) if word in (*CATALOGUE, *AREAS) else [])]
        if word in KEYS:
            sections.append([f"{screen.paint(word, 'name')}   a profile entry", *screen.wrap(_entry(word))])
        yield "\n\n".join("\n".join(section) for section in sections)
    else:
        raise unknown("check, area or profile entry", word, [*CATALOGUE, *AREAS, *KEYS, "profile"])


def _check(id: str, screen: Terminal) -> Iterable[str]:
    invariant = CATALOGUE[id]
    yield screen.paint(id, "name") + "   a core check" * invariant.core
    yield from screen.wrap(invariant.holds)
    yield from screen.wrap(f"How it is tested: {invariant.method}")


def _entry(key: str) -> str:
    meaning, takes = KEYS[key].meaning, ", ".join(TYPE_NAMES.get(option, option) for option in KEYS[key].accepts)
    return f"{meaning[0].upper()}{meaning[1:]}. Takes: {takes}."


def _columns(rows: dict[str, str], screen: Terminal) -> Iterator[str]:
    width = max(map(len, rows)) + 2
    for name, text in rows.items():
        yield from screen.wrap(text, first=name.ljust(width), rest=" " * width)
