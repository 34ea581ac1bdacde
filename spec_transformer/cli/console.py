"""Standard output, and a line of progress on standard error."""

import os
import shutil
import sys

from ..report.terminal import Terminal
from ..report.text import visible


def terminal(verbose: bool = False) -> Terminal:
    """A renderer that suits standard output. NO_COLOR and FORCE_COLOR are honoured."""
    wanted = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    colour = (wanted or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
    return Terminal(min(shutil.get_terminal_size((110, 0)).columns, 120), colour, verbose)


def progress(text: str) -> None:
    """Replace the line of progress. A log gets none."""
    if sys.stderr.isatty():
        room = shutil.get_terminal_size().columns - 1
        print(f"\r{visible(text)[-room:]:{room}}\r", end="", file=sys.stderr, flush=True)


def say(text: str) -> None:
    """Print. If the reader has gone, as after `| head`, the run still ends with its files and its status."""
    progress("")
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
