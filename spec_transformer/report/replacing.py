"""Which existing files a report may take the place of."""

import re
from pathlib import Path

from ..data.errors import NoVerdict
from .stored import read_stored

HEAD_BYTES = 4096
# How each kind of report starts, in every release: JSON, JUnit, HTML, Markdown, SVG, and a standalone script.
REPORTS = (
    rb'\A\{\s*"format": *\d+,\s*"verdict":',
    rb'<testsuites name="spec-transformer"',
    rb"<title>spec-transformer",
    rb"\A# Cost against length: ",
    rb'aria-label="Cost against length"',
    rb"\A# [\w.-]+ fails in\s",
)


def require_replaceable(path: Path, option: str) -> None:
    """Raise NoVerdict if the file exists, holds something, and is no report."""
    head = _head(path)
    if head.strip() and not (any(re.search(start, head) for start in REPORTS) or _stored_verdict(path)):
        raise NoVerdict(f"{option} would replace {path}, which is no report. Name another file, or delete it first.")


def holds_a_verdict(path: Path) -> bool:
    """Whether the file is a JSON report of a pass or a failure, and so may be someone's baseline."""
    return _stored_verdict(path) in ("pass", "fail")


def _stored_verdict(path: Path) -> str | None:
    """The verdict of a JSON report, also if a formatter has reordered its keys or changed its encoding."""
    if not path.is_file():
        return None
    try:
        return read_stored(path, "check", lambda data: data["verdict"] if "targets" in data else None)
    except NoVerdict:
        return None


def _head(path: Path) -> bytes:
    """The start of a regular file. A device or a pipe has none."""
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError as error:
        raise NoVerdict(f"Cannot read {path}: {error.strerror}. Name another file.") from error
