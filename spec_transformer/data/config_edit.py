"""Add targets to the text of a pyproject.toml, keeping its comments, order and line ends."""

import tomllib

import tomlkit
from tomlkit.items import Array, InlineTable

from .config import FILE, TABLE
from .errors import NoVerdict

BYTE_ORDER_MARK = "\ufeff"


def with_targets(text: str, names: list[str]) -> str:
    # TOML parsers refuse a byte order mark, and added lines may end in LF. So edit the plain form, and convert back.
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    line_end = "\r\n" if _has_only_crlf(text) else "\n"
    edited = _add(text.removeprefix(mark).replace(line_end, "\n"), names)
    try:
        tomllib.loads(edited)
    except tomllib.TOMLDecodeError as error:  # TOML lets no later table add to an inline one
        raise NoVerdict(f"{FILE} has its settings in an inline table. Move them under [tool.{TABLE}].") from error
    return mark + edited.replace("\n", line_end)


def _has_only_crlf(text: str) -> bool:
    return "\r\n" in text and text.count("\r\n") == text.count("\n")


def _add(text: str, names: list[str]) -> str:
    """The names join a list or an inline table of targets. Otherwise each gets a table of its own."""
    document = tomlkit.parse(text)
    targets = document.get("tool", {}).get(TABLE, {}).get("targets")
    if isinstance(targets, Array):
        last_lines = targets.as_string().splitlines()[-2:]
        if last_lines[0].lstrip().startswith("#"):
            targets.multiline(True)  # or tomlkit adds no comma to a last item that has a comment below it
        targets.extend(names)
    elif isinstance(targets, InlineTable):
        targets.update({name: tomlkit.inline_table() for name in names})
    else:
        return _append_tables(text, names)
    return tomlkit.dumps(document)


def _append_tables(text: str, names: list[str]) -> str:
    """As text at the end of the file, so that no line above can move."""
    sections = [text.removesuffix("\n")] if text else []
    sections += [f"[tool.{TABLE}.targets.{tomlkit.string(name).as_string()}]" for name in names]
    return "\n\n".join(sections) + "\n"
