"""Which lines of the target's own code ran, and which arguments it was given."""

import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from .code import NOT_THE_TARGETS, source
from .modules import uncompiled, walk

LIBRARIES = ("<", sysconfig.get_path("stdlib"), *NOT_THE_TARGETS)  # as in "<frozen os>"
MOST_ALIKE = 2  # calls of one sort that are followed


@dataclass
class Coverage:
    """A record that grows during `recording`. The own code is that in `files`, and any that is in no library."""

    files: set[str]
    entered: dict[tuple[str, int, str], CodeType] = field(default_factory=dict)  # by file, first line and name
    lines: dict[str, set[int]] = field(default_factory=dict)  # by file
    arguments: set[str] = field(default_factory=set)
    _calls: Counter[Hashable] = field(default_factory=Counter)  # how many of each sort were followed
    _is_own: dict[str, bool] = field(default_factory=dict)
    _left: dict[tuple[str, int, str], set[int]] = field(default_factory=dict)  # each function's lines yet to run

    @classmethod
    def of(cls, obj: Any) -> "Coverage":
        """A library's file counts if it defines the target, or a module of it from the same library but torch."""
        library = type(uncompiled(obj)).__module__.partition(".")[0]
        modules = [module for module in walk(obj).values() if type(module).__module__.startswith(f"{library}.")]
        files = {source(module)[0] for module in modules}
        return cls({file for file in files if not file.startswith(NOT_THE_TARGETS)} | {source(uncompiled(obj))[0]})

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _RECORDING.set(self)
        try:
            yield
        finally:
            _RECORDING.reset(token)

    def is_own(self, file: str) -> bool:
        if file not in self._is_own:
            self._is_own[file] = file in self.files or not (file.startswith(LIBRARIES) or "-packages" in file)
        return self._is_own[file]

    def ran(self, file: str, line: int) -> bool:
        return line in self.lines.get(file, ())

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        """Python's trace function. A function is followed line by line only until each of its lines has run."""
        code = frame.f_code
        if self._is_own.get(code.co_filename) is False or not self.is_own(code.co_filename):
            return None
        key = code.co_filename, code.co_firstlineno, code.co_name
        if key not in self.entered:
            self.entered[key], self._left[key] = code, lines_of(code)
        left, ran = self._left[key], self.lines.setdefault(code.co_filename, set())

        def on_line(frame: FrameType, event: str, argument: Any) -> Callable[..., Any]:
            left.discard(frame.f_lineno)
            ran.add(frame.f_lineno)
            return on_line

        return on_line if left else None


_RECORDING: ContextVar[Coverage | None] = ContextVar("coverage", default=None)


def lines_of(code: CodeType) -> set[int]:
    """The lines of a function's body that hold an instruction."""
    lines = {line for _, _, line in code.co_lines() if line}
    return lines - {code.co_firstlineno} or lines


@contextmanager
def covered(arguments: Iterable[str] = (), sort: Hashable = None) -> Iterator[None]:
    """Around a call of the target's code: add it to the coverage that is being recorded, if any is.

    Following a call slows it by half, and most differ from an earlier one only in their numbers. So of the calls of
    one `sort`, only the first few are followed.
    """
    coverage, earlier = _RECORDING.get(), sys.gettrace()
    if coverage is None or coverage._calls[sort] >= MOST_ALIKE:
        yield
        return
    coverage._calls[sort] += sort is not None
    sys.settrace(coverage._on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
    coverage.arguments.update(arguments)
