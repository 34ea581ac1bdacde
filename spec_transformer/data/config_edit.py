"""Add targets to the text of a pyproject.toml, keeping its comments, order and line ends."""

import tomllib

import tomlkit
from tomlkit.items import InlineTable

from .config import FILE, TABLE
from .errors import NoVerdict


def with_targets(text: str, names: list[str]) -> str:
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    line_end = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
    edited = _add(text.removeprefix(mark).replace(line_end, "\n"), names)
    try:
        tomllib.loads(edited)
    except tomllib.TOMLDecodeError as error:
        raise NoVerdict(f"{FILE} has its settings in an inline table. Move them under [tool.{TABLE}].") from error
    return mark + edited.replace("\n", line_end)


def _add(text: str, names: list[str]) -> str:
    """The names join a list or an inline table of targets. Otherwise each gets a table at the end of the file."""
    document = tomlkit.parse(text)
    targets = document.get("tool", {}).get(TABLE, {}).get("targets")
    if isinstance(targets, list):
        targets.extend(names)
    elif isinstance(targets, InlineTable):
        targets.update({name: tomlkit.inline_table() for name in names})
    else:
        kept = [text.removesuffix("\n") + "\n"] if text else []
        return "\n".join(kept + [f"[tool.{TABLE}.targets.{tomlkit.string(name).as_string()}]\n" for name in names])
    return tomlkit.dumps(document)
