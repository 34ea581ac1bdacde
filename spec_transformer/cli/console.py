"""Standard output, and a line of progress on standard error."""

import os
import shutil
import sys

from ..report.terminal import DEFAULT_WIDTH, Terminal
from ..report.text import visible

WIDEST = 120  # longer lines of prose are hard to follow


def terminal(verbose: bool = False) -> Terminal:
    """A renderer that suits standard output."""
    columns = shutil.get_terminal_size(fallback=(DEFAULT_WIDTH, 0)).columns
    return Terminal(min(columns, WIDEST), _wants_colour(), verbose)


def progress(text: str) -> None:
    """Replace the line of progress. A log gets none."""
    if sys.stderr.isatty():
        room = shutil.get_terminal_size().columns - 1
        line = visible(text)[-room:].ljust(room)
        print(f"\r{line}\r", end="", file=sys.stderr, flush=True)


def say(text: str) -> None:
    """Print. If the reader has gone, as after `| head`, the run still ends with its files and its status."""
    progress("")
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(text: str) -> None:
    """Say on standard error why the command ends."""
    progress("")
    print(f"spec-transformer: {visible(text, lines=True)}", file=sys.stderr)


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
