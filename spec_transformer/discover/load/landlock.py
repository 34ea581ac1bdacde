"""Running a function in a thread that Linux lets write only to some folders.

Landlock binds one thread and the programs that it starts, for good, whatever language they are written in.
"""

import contextvars
import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
# From linux/landlock.h and linux/prctl.h. The calls have these numbers on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = PATH_BENEATH = 1
NO_NEW_PRIVILEGES = 38
WRITE_FILE, REMOVE_OR_MAKE, MOVE, TRUNCATE = 1 << 1, 0b111111111 << 4, 1 << 13, 1 << 14
WRITES_BY_VERSION = {1: WRITE_FILE | REMOVE_OR_MAKE, 2: MOVE, 3: TRUNCATE}

_thread = threading.local()


def is_confined() -> bool:
    return getattr(_thread, "confined", False)


def version() -> int:
    """Landlock's version, or 0 where there is none: before Linux 5.13, in some containers, and on other systems."""
    return max(0, _syscall(CREATE_RULESET, None, 0, ASK_VERSION)) if sys.platform == "linux" else 0


def run_confined(function: Callable[[], T], writable: list[Path]) -> T:
    """The function's value. Where there is no Landlock, it is simply called."""
    if is_confined() or not version():
        return function()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            _confine(writable)
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome.result()


def _confine(writable: list[Path]) -> None:
    writes = sum(rights for since, rights in WRITES_BY_VERSION.items() if since <= version())
    ruleset = _syscall(CREATE_RULESET, struct.pack("=Q", writes), 8, 0)
    try:
        for folder in writable:
            with suppress(OSError):  # there is no such folder
                descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
                _syscall(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", writes, descriptor), 0)
                os.close(descriptor)
        ctypes.CDLL(None).prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _thread.confined = _syscall(RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)


def _syscall(*arguments: int | bytes | None) -> int:
    return ctypes.CDLL(None).syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
