"""Add targets to the text of a pyproject.toml, keeping its comments, order and line ends."""

import tomlkit

from .config import TABLE


def with_targets(text: str, names: list[str]) -> str:
    """Each name joins the list of targets, or gets a table where the file has a table for each."""
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    line_end = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text.removeprefix(mark).replace(line_end, "\n"))
    targets = document.get("tool", {}).get(TABLE, {}).get("targets")
    if isinstance(targets, list):
        targets.extend(names)
        edited = tomlkit.dumps(document)
    else:
        tables = [f"[tool.{TABLE}.targets.{tomlkit.string(name).as_string()}]\n" for name in names]
        edited = "\n".join(filter(None, [tomlkit.dumps(document).rstrip("\n") + "\n" * bool(text), *tables]))
    return mark + edited.replace("\n", line_end)
