"""The shell of an HTML report: one file, which loads nothing and runs no script but its own."""

import base64
import hashlib
import html
from collections.abc import Iterable
from importlib.resources import files

from .text import visible

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Markup(str):
    """Text that is already HTML. Every other string is escaped on its way into a page."""


def escape(text: object) -> Markup:
    return text if isinstance(text, Markup) else Markup(html.escape(visible(text, lines=True)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element, as in `tag("td", text, class_="fail")`. An underscore inside an attribute's name is a hyphen."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{''.join(map(escape, children))}</{name}>")


def badge(status: str, label: str = "") -> Markup:
    """A status or verdict in its colour."""
    return tag("span", label or status, class_=f"badge {status}")


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    """A table that scrolls sideways by itself on a narrow screen."""
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scroll")


def page(title: str, *body: Markup, style: str = "", script: str = "") -> str:
    """A whole document. `style` is CSS of our own, added to page.css, and `script` our own JavaScript."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{POLICY}; script-src 'sha256-{digest}'" if script else POLICY
    body += (tag("script", Markup(script)),) if script else ()
    css = files(__package__).joinpath("page.css").read_text(encoding="utf-8") + style
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"{tag('title', title)}\n<style>\n{css}</style>\n</head>\n{tag('body', tag('main', *body))}\n</html>\n"
    )
