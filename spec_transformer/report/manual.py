"""The text of `explain`."""

from collections.abc import Iterator

from ..data.catalogue import AREAS, CATALOGUE, select
from ..data.errors import unknown
from ..data.profile import KEYS
from .terminal import GAP, Terminal

MORE = "`spec-transformer explain ID` says how a check is tested; `explain profile` lists the declarations."
LISTS = "`spec-transformer explain` lists the checks, and `explain profile` the entries."


def explain(word: str | None, screen: Terminal) -> str:
    """The list of checks, the list of profile entries, or everything that bears this name."""
    if word is None:
        sections = [_columns({id: invariant.holds for id, invariant in CATALOGUE.items()}, screen), [MORE]]
    elif word == "profile":
        entries = _columns({key: _meaning(key) for key in KEYS}, screen)
        sections = [entries, ["State any of them with --declare KEY=VALUE."]]
    else:
        sections = list(_named(word, screen))
    if not sections:
        raise unknown("check, area or profile entry", str(word), [*CATALOGUE, *AREAS, *KEYS, "profile"], LISTS)
    return "\n\n".join("\n".join(lines) for lines in sections)


def _named(word: str, screen: Terminal) -> Iterator[list[str]]:
    """One word can name several things: `causal` is an area and a profile entry."""
    if word in CATALOGUE or word in AREAS:
        for id in select([word]):
            yield _check(id, screen)
    if word in KEYS:
        yield [f"{screen.paint(word, 'name')}{GAP}a profile entry", *screen.wrap(_meaning(word))]


def _check(id: str, screen: Terminal) -> list[str]:
    invariant = CATALOGUE[id]
    title = screen.paint(id, "name")
    if invariant.core:
        title += f"{GAP}a core check"
    return [title, *screen.wrap(invariant.holds), *screen.wrap(f"How it is tested: {invariant.method}")]


def _meaning(key: str) -> str:
    meaning = KEYS[key].meaning
    return f"{meaning[0].upper()}{meaning[1:]}. Takes: {KEYS[key].takes}."


def _columns(rows: dict[str, str], screen: Terminal) -> list[str]:
    width = max(map(len, rows)) + 2
    return [line for name, text in rows.items() for line in screen.wrap(text, name.ljust(width), " " * width)]
