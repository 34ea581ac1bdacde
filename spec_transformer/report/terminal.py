"""Colour and line wrapping, for every report that a terminal shows."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from .text import visible

DEFAULT_WIDTH = 110
GAP = "   "  # between the items of a line
COLOURS = {"pass": "1;32", "fail": "1;31", "error": "1;33", "xfail": "33", "skip": "2", "name": "1"}  # ANSI codes
COMMAND = re.compile(r"`[^`]*`")
GLUE = "\0"  # stands for a space at which no line may break; visible() leaves none in the text


@dataclass(frozen=True)
class Terminal:
    """How text is to be shown. All text that passes through it is made safe with `visible`."""

    width: int = DEFAULT_WIDTH
    colour: bool = False
    verbose: bool = False

    def paint(self, text: str, role: str) -> str:
        """`role` is a status, or `name` for a heading."""
        return f"\x1b[{COLOURS[role]}m{visible(text)}\x1b[0m" if self.colour else visible(text)

    def wrap(self, text: str, first: str = "  ", rest: str = "  ") -> list[str]:
        """Fill prose to the width, with these indents. Indented lines and `commands` stay whole, to be copied."""
        lines: list[str] = []
        for line in visible(text, lines=True).split("\n"):
            indent = rest if lines else first
            if not line or line.startswith(" "):
                lines.append(f"{indent}{line}".rstrip())
                continue
            glued = COMMAND.sub(lambda command: command[0].replace(" ", GLUE), line)
            wrapper = textwrap.TextWrapper(self.width, indent, rest, break_long_words=False, break_on_hyphens=False)
            lines += [filled.replace(GLUE, " ") for filled in wrapper.wrap(glued)]
        return lines

    def labelled(self, label: str, text: str) -> list[str]:
        """Prose after a label that catches the eye, such as NOTE."""
        first, *rest = self.wrap(text, first=f"{label} ")
        return [self.paint(label, "error") + first.removeprefix(label), *rest]

    def flow(self, items: Iterable[str]) -> list[str]:
        """As many whole items to an indented line as fit."""
        lines: list[str] = []
        for item in map(visible, items):
            if lines and len(lines[-1] + GAP + item) <= self.width:
                lines[-1] += GAP + item
            else:
                lines.append(f"  {item}")
        return lines
