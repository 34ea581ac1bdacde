"""The README and the pages of docs/, and the examples that they hold."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(
    r"(?:`(?P<file>[\w/]+\.py)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```", re.DOTALL | re.MULTILINE
)


class Block(NamedTuple):
    language: str
    text: str
    file: str | None  # its name, if the paragraph before it ends in "`name.py`:"


class Command(NamedTuple):
    line: str
    output: str  # what a `console` block shows after it

    @property
    def words(self):
        return shlex.split(self.line, comments=True)

    @property
    def status(self):
        """The exit status that a comment such as "# exits 1" states, or else 0."""
        stated = re.search(r"# exits (\d+)", self.line)
        return int(stated[1]) if stated else 0


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page):
    return [Block(**match.groupdict()) for match in FENCE.finditer(read(page))]


def commands(block):
    """Each line of an `sh` block, or each line that starts with "$ " in a `console` block."""
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        return [Command(line, "") for line in text.splitlines() if line]
    sessions = re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]
    return [Command(*session.split("\n", 1)) for session in sessions]
