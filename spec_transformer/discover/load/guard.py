"""Stopping the import of a script where it would train a model or destroy a file."""

import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from typing import Any

DEFINITION = re.compile(r"^\s*(class|def) ", re.MULTILINE)


@dataclass
class _Guard:
    folders: set[Path]  # the user's
    made: set[Path] = field(default_factory=set)  # by the script itself, which may change those again


_guarded: list[_Guard] = []  # while an import runs


class Stopped(BaseException):
    """The message says what the script was about to do. No `except Exception` of the script's can catch this."""


@contextmanager
def guarding(folders: set[Path]) -> Iterator[None]:
    """Protect the files that exist in these folders. A script may still add new ones, such as its data."""
    _listen()
    with ExitStack() as stack:
        _guarded.append(_Guard(folders))
        stack.callback(_guarded.pop)
        if torch := sys.modules.get("torch"):
            from torch.optim.optimizer import register_optimizer_step_pre_hook

            stack.enter_context(register_optimizer_step_pre_hook(_stop_training))
            stack.enter_context(_preceded(torch.optim.Optimizer, "__init__", _stop_before_the_loop))
            stack.enter_context(_preceded(torch, "save", _keep_checkpoint))  # it opens its file outside Python
        yield


@contextmanager
def _preceded(owner: object, name: str, test: Callable[..., None]) -> Iterator[None]:
    original = getattr(owner, name)

    @wraps(original)
    def tested(*args: Any, **kwargs: Any) -> Any:
        if _guarded:
            test(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, tested)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _stop_training(*args: Any) -> None:
    raise Stopped("train a model")


def _stop_before_the_loop(*args: Any, **kwargs: Any) -> None:
    """A script often evaluates its model for minutes between making the optimiser and taking the first step."""
    rest = _rest_of_the_file()
    if ".backward(" in rest and not DEFINITION.search(rest):
        _stop_training()


def _rest_of_the_file() -> str:
    """What follows the top-level statement that is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    linecache.checkcache(frame.f_code.co_filename)
    return "".join(linecache.getlines(frame.f_code.co_filename)[frame.f_lineno :])


def _keep_checkpoint(obj: object = None, f: object = None, *args: Any, **kwargs: Any) -> None:
    if _is_precious(f):
        raise Stopped(f"overwrite {_name(f)}")


@cache
def _listen() -> None:
    """Once, since an audit hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded:
        return
    match event, arguments:
        case "open", (file, _, flags) if flags & os.O_CREAT:
            # A file that is written anew ahead of the definitions is set-up, such as a log or a kernel's build.
            if _is_precious(file) and flags & os.O_TRUNC and not DEFINITION.search(_rest_of_the_file()):
                raise Stopped(f"overwrite {_name(file)}")
        case "os.mkdir", (folder, *_):
            _is_precious(folder)  # only to note a new one
        case "os.rename", (_, file, *_) if _is_precious(file):
            raise Stopped(f"overwrite {_name(file)}")
        case (("os.remove" | "shutil.rmtree"), (file, -1 | None)) if _is_precious(file):  # not within rmtree's own walk
            raise Stopped(f"delete {_name(file)}")


def _name(file: Any) -> str:
    return Path(os.fsdecode(file)).resolve().name


def _is_precious(file: object) -> bool:
    """Whether it is the user's, and older than this import. A file that does not exist is noted as the script's."""
    if not isinstance(file, str | bytes | os.PathLike):
        return False
    guard, path = _guarded[-1], Path(os.fsdecode(file)).resolve()
    if not (path.is_file() or path.is_dir()):
        guard.made.add(path)
    return not guard.made & {path, *path.parents} and any(_is_users(path, folder) for folder in guard.folders)


def _is_users(path: Path, folder: Path) -> bool:
    """Libraries keep their locks and caches in hidden folders."""
    steps = path.relative_to(folder).parts if path.is_relative_to(folder) else None
    return steps is not None and not any(step.startswith((".", "__pycache__", "site-packages")) for step in steps)
