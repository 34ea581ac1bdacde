"""Write a report so that a reader finds the old file or the new one, never half of either."""

import json
import os
import shutil
from pathlib import Path

from ..data.errors import NoVerdict


def write_atomically(path: Path, text: str) -> None:
    """Replace the file in one step, making its folder if need be. A device or pipe is written to directly."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(text.encode())
        else:
            _replace(path.resolve(), text.encode())
    except OSError as error:
        raise NoVerdict(
            f"Cannot write {path}: {error.strerror}. Name a file in a folder that you may write to."
        ) from error


def write_json(path: Path, data: object) -> None:
    """Strict JSON with one value a line, for the sake of `git diff`."""
    write_atomically(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
