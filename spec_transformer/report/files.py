"""Write report files. A file that cannot be written raises NoVerdict."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data.errors import NoVerdict


def write_atomically(path: Path, text: str) -> None:
    """Replace the file in one step, so that a reader finds the old one or the new one. Missing folders are made."""
    with _writing(path):
        if path.exists() and not path.is_file():  # a device or a pipe, such as /dev/stdout
            path.write_bytes(text.encode())
        else:
            _replace(path.resolve(), text.encode())


def write_json(path: Path, data: object) -> None:
    """Strict JSON with one value a line, for the sake of `git diff`."""
    write_atomically(path, json.dumps(data, indent=2, allow_nan=False) + "\n")


def append(path: Path, text: str) -> None:
    with _writing(path), path.open("a", encoding="utf-8") as file:
        file.write(text)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "Name a file in a folder that you may write to."
        raise NoVerdict(f"Cannot write {path}: {error.strerror}. {advice}") from error


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")  # tempfile would make it readable by its owner alone
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
