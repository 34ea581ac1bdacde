"""Kinds of option value that the commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} must be a name, `=` and a value")
    return key.strip(), value.strip()


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text!r} must be above 0")
        return kind(text)

    return number


def output_file(text: str) -> Path:
    """Refuse before the run what would fail, or do harm, after it."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file")
    if path.suffix == ".py" or ".py:" in text:
        raise argparse.ArgumentTypeError(f"{text!r} looks like a target; name the file that the report should go to")
    return path
