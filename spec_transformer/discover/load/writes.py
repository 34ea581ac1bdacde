"""Diverting what the user's code writes to a scratch folder, so that their files stay as they are.

The code can read back what it wrote. This covers Python's file functions and `torch.save`. Other writes are stopped,
by an audit hook if Python makes them, and by `landlock.py` if native code or another program does.
"""

import builtins
import errno
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

from . import landlock
from .record import RECORD

WRITABLE = "SPEC_TRANSFORMER_WRITABLE"  # an environment variable with further folders, separated as in PATH
CACHE_VARIABLE = re.compile(r"CACHE|^(HF|TORCH|TRITON)_HOME$|^TORCH_EXTENSIONS_DIR$")
SYSTEM = ("/dev", "/proc", "~/.cache", "~/.triton", "~/.nv", "~/Library/Caches")
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_diverting = ContextVar("diverting", default=False)
_at_top_level = ContextVar("at top level", default=False)
_calling = ContextVar("calling", default=False)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="spec-transformer-", ignore_cleanup_errors=True)


def scratch_folder() -> Path:
    return Path(_scratch().name).resolve()


def discard_writes() -> None:
    if _scratch.cache_info().currsize:
        _scratch().cleanup()
        _scratch.cache_clear()


def _discard_if_empty() -> None:
    """A worker that measures a target is killed in the end, and removes nothing then."""
    if not any(scratch_folder().iterdir()):
        discard_writes()


def writable_folders() -> list[Path]:
    """Where libraries keep their caches and temporary files. One that holds the project is left out."""
    named = [value for name, value in os.environ.items() if CACHE_VARIABLE.search(name) and Path(value).is_absolute()]
    installed = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    folders = [Path(folder).expanduser().resolve() for folder in (*SYSTEM, *named, *installed, tempfile.gettempdir())]
    apart = [folder for folder in folders if not any(root.is_relative_to(folder) for root in RECORD.roots)]
    allowed = [Path(folder).resolve() for folder in os.environ.get(WRITABLE, "").split(os.pathsep) if folder]
    return [scratch_folder(), *apart, *allowed]


@contextmanager
def diverting_writes(top_level: bool = False) -> Iterator[None]:
    """Divert this thread's writes. `top_level` says that a module's own statement is running."""
    with ExitStack() as stack:
        stack.callback(_at_top_level.reset, _at_top_level.set(top_level or _at_top_level.get()))
        if not _diverting.get():
            _listen()
            stack.callback(_discard_if_empty)
            for owner, name, wrapper in _wrappers():
                stack.callback(setattr, owner, name, getattr(owner, name))
                function = _only_while_diverting(getattr(owner, name), wrapper)
                # As a builtin does, it must stay unbound if a class keeps it.
                setattr(owner, name, function if isinstance(owner, type) else staticmethod(function))
            stack.enter_context(_temporary_files_apart())
            stack.callback(_diverting.reset, _diverting.set(True))
        yield


@contextmanager
def diverting_writes_of_calls() -> Iterator[None]:
    """Around the calls of a target that was loaded from the user's files: a `forward` may dump tensors or logs.

    Temporary files outside the project are written as usual, since a compiler hands those to other programs.
    """
    token = _calling.set(True)
    try:
        with diverting_writes() if RECORD.roots else nullcontext():
            yield
    finally:
        _calling.reset(token)


@contextmanager
def _temporary_files_apart() -> Iterator[None]:
    """Where the project lies in the folder for temporary files, that folder cannot be written to. Use another."""
    usual, variable = tempfile.gettempdir(), os.environ.get("TMPDIR")
    if not _calling.get() and Path(usual).resolve() not in writable_folders():
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch_folder())
    try:
        yield
    finally:
        tempfile.tempdir = usual
        os.environ.pop("TMPDIR", None)
        os.environ.update({"TMPDIR": variable} if variable else {})


def _wrappers() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield from ((module, "open", _open) for module in (builtins, io))
    yield os, "open", _open_descriptor
    yield os, "stat", _stat
    yield os, "mkdir", _make_folder
    yield from ((os, name, _remove) for name in ("remove", "unlink", "rmdir"))
    yield shutil, "rmtree", _remove
    yield from ((os, name, _rename) for name in ("rename", "replace"))
    yield os, "system", _launch
    yield subprocess.Popen, "__init__", _launch
    if "torch" in sys.modules:
        yield sys.modules["torch"], "save", _save  # it opens its file outside Python


def _only_while_diverting(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Other threads get the original, and so do the wrapper itself and code that keeps a reference for later."""

    @wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not _diverting.get() or any(value is not None for key, value in kwargs.items() if key.endswith("dir_fd")):
            return original(*args, **kwargs)
        token = _diverting.set(False)
        try:
            return wrapper(original, *args, **kwargs)
        finally:
            _diverting.reset(token)

    return either


@cache
def _listen() -> None:
    """Once, since an audit hook cannot be removed."""
    sys.addaudithook(_refuse_other_writes)


def _refuse_other_writes(event: str, arguments: tuple[Any, ...]) -> None:
    """Stop a write that passed the wrappers by, as through a reference to `open` that a library took earlier."""
    if not _diverting.get():
        return
    match event, arguments:
        case "open", (path, _, flags) if flags & WRITING:
            paths = [path]
        case ("os.remove" | "os.rmdir" | "shutil.rmtree", (path, -1 | None)) | ("os.truncate", (path, _)):
            paths = [path]
        case "os.rename", (source, path, *_):
            paths = [source, path]
        case _:
            return
    if any(map(_stand_in, paths)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def _stand_in(path: Any) -> Path | None:
    """The scratch file for one of the user's. None for a path that may be written to, and for what is no path."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    real = Path(os.fsdecode(path)).resolve()
    if any(map(real.is_relative_to, writable_folders())):
        return None
    temporary = real.is_relative_to(Path(tempfile.gettempdir()).resolve())
    if _calling.get() and temporary and not any(map(real.is_relative_to, RECORD.roots)):
        return None
    return scratch_folder() / "files" / real.relative_to(real.anchor)


def _to_read(path: Any) -> Any:
    """What was written in place of this path, if anything was."""
    stand_in = _stand_in(path) if RECORD.wrote else None
    written = stand_in is not None and (stand_in.is_file() or (stand_in.exists() and not os.path.lexists(path)))
    return stand_in if written else path


def _to_write(path: Any, keep_content: bool = False) -> Any:
    stand_in = _stand_in(path)
    if stand_in is None:
        return path
    RECORD.wrote = True
    stand_in.parent.mkdir(parents=True, exist_ok=True)
    if keep_content and not stand_in.exists() and Path(os.fsdecode(path)).is_file():
        shutil.copyfile(path, stand_in)
    return stand_in


def _open(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    writes = bool(set(mode) & set("wax+"))
    return original(_to_write(file, bool(set(mode) & set("ar"))) if writes else _to_read(file), mode, *args, **kwargs)


def _open_descriptor(original: Callable[..., int], path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
    keeps = not flags & (os.O_TRUNC | os.O_EXCL)
    return original(_to_write(path, keeps) if flags & WRITING else _to_read(path), flags, *args, **kwargs)


def _stat(original: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
    return original(_to_read(path), *args, **kwargs)


def _save(original: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    original(obj, _to_write(f), *args, **kwargs)


def _make_folder(original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
    """It is no error if the folder exists, since the code may believe that it has removed it."""
    if _stand_in(path) is None:
        original(path, *args, **kwargs)
    else:
        _to_write(path).mkdir(exist_ok=True)


def _remove(original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
    if _stand_in(path) is None:
        original(path, *args, **kwargs)
    else:
        with suppress(FileNotFoundError):
            original(_to_write(path), *args, **kwargs)


def _rename(original: Callable[..., None], src: Any, dst: Any, **kwargs: Any) -> None:
    """The source stays, if it is one of the user's."""
    if _stand_in(src) is None and _stand_in(dst) is None:
        original(src, dst, **kwargs)
        return
    source = _to_write(src, keep_content=True)
    if os.path.lexists(source):
        shutil.move(source, _to_write(dst))


def _launch(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A program's writes cannot be diverted. Where nothing stops them, a module's own code may not start one."""
    if _at_top_level.get() and not landlock.is_confined():
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "subprocess"):
            frame = frame.f_back
        if RECORD.owns(str(Path(frame.f_code.co_filename).parent)):
            raise PermissionError("it starts a program, which could change your files")
    RECORD.wrote = True
    return original(*args, **kwargs)
