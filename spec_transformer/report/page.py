"""The shell of an HTML report: one file, which loads nothing and runs no script but its own."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable
from importlib.resources import files

from .text import visible

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
DOCUMENT = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>
{css}</style>
</head>
<body>{main}</body>
</html>
"""


class Markup(str):
    """Text that is already HTML. Every other string is escaped on its way into a page."""


def escape(text: object) -> Markup:
    return text if isinstance(text, Markup) else Markup(html.escape(visible(text, lines=True)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element, as in `tag("td", text, class_="fail")`. An underscore inside an attribute's name is a hyphen."""
    opening = name
    for keyword, value in attributes.items():
        attribute = keyword.rstrip("_").replace("_", "-")
        opening += f' {attribute}="{escape(value)}"'
    return Markup(f"<{opening}>{''.join(map(escape, children))}</{name}>")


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
    policy = POLICY
    if script:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"  # the browser runs this script and no other
        body = (*body, tag("script", Markup(script)))
    css = files(__package__).joinpath("page.css").read_text(encoding="utf-8") + style
    return DOCUMENT.format(policy=policy, title=escape(title), css=css, main=tag("main", *body))


def with_code(sentence: str) -> list[str]:
    """The sentence in pieces, with what stands in `backticks` set as code."""
    pieces = re.split(r"`([^`]+)`", sentence)
    return [tag("code", piece) if index % 2 else piece for index, piece in enumerate(pieces)]
