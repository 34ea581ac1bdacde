"""Which of a project's files may hold Transformer code, judged without running any."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..data.errors import NoVerdict

NOT_SOURCE = re.compile(
    r"\..*|tests?|test_.*|.*_test\.py|conftest\.py|setup\.py|__main__\.py|build|dist|docs|node_modules|site-packages"
)
FRAMEWORK = re.compile(rb"^\s*(?:import|from)\s.*\b(?:torch|transformers|jax|flax|numpy)\b", re.MULTILINE)
DEFINITION = re.compile(
    rb"^(?:class\s+\w+\s*\(|def\s+\w*(?:att(?:n|en)|sdpa|norm|rope|rotary|position))", re.MULTILINE | re.IGNORECASE
)
SUBJECT = re.compile(
    rb"att(?:n|en[dt])|transformer|sdpa|gpt|bert|(?:layer|rms)_?norm|\brope|rotary|positional", re.IGNORECASE
)


def candidate_files(paths: list[str]) -> list[str]:
    """Each file that is named, and the likely ones in each folder, as paths from here."""
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise NoVerdict(f"There is no file or folder {path}.")
        files += filter(_likely, _sources(path)) if path.is_dir() else [path]
    return list(dict.fromkeys(Path(os.path.relpath(file)).as_posix() for file in files))


def _sources(folder: Path) -> Iterator[Path]:
    """Python files, less tests, hidden folders and environments."""
    for parent, folders, names in os.walk(folder):
        if {"pyvenv.cfg", "conda-meta"} & {*names, *folders}:
            folders.clear()
            continue
        folders[:] = sorted(filter(_wanted, folders))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".py") and _wanted(name))


def _wanted(name: str) -> bool:
    return not NOT_SOURCE.fullmatch(name)


def _likely(file: Path) -> bool:
    """A training script defines no such thing itself, and so is never imported."""
    source = file.read_bytes() if file.is_file() else b""
    return all(pattern.search(source) for pattern in (FRAMEWORK, DEFINITION, SUBJECT))
