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


@dataclass
class _Guard:
    folders: set[Path]  # the user's
    made: set[Path] = field(default_factory=set)  # by the script itself, which may change those again


_guarded: list[_Guard] = []  # while an import runs


class Stopped(BaseException):
    """The message says what the script was about to do. No `except Exception` of the script's can catch this."""


@contextmanager
def guarding(folders: set[Path]) -> Iterator[None]:
    """Files that exist in these folders stay as they are. A script may still add new ones, such as its data."""
    _listen()
    with ExitStack() as stack:
        _guarded.append(_Guard(folders))
        stack.callback(_guarded.pop)
        if torch := sys.modules.get("torch"):
            from torch.optim.optimizer import register_optimizer_step_pre_hook

            stack.enter_context(register_optimizer_step_pre_hook(_stop_training))
            stack.enter_context(_preceded(torch.optim.Optimizer, "__init__", _stop_if_all_is_defined))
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


def _stop_if_all_is_defined(*args: Any, **kwargs: Any) -> None:
    """A script often evaluates its model for minutes between making the optimiser and taking the first step."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    rest = "".join(linecache.getlines(frame.f_code.co_filename)[frame.f_lineno :])
    if ".backward(" in rest and not re.search(r"^\s*(class|def) ", rest, re.MULTILINE):
        _stop_training()


def _keep_checkpoint(obj: object = None, f: object = None, *args: Any, **kwargs: Any) -> None:
    _keep(f, "overwrite")


@cache
def _listen() -> None:
    """Once, since an audit hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _guarded:
        return
    if event == "open" and arguments[2] & (os.O_TRUNC | os.O_CREAT):
        _keep(arguments[0], "overwrite" if arguments[2] & os.O_TRUNC else "")
    elif event == "os.mkdir":
        _keep(arguments[0], "")
    elif event == "os.rename":
        _keep(arguments[1], "overwrite")
    elif event in ("os.remove", "shutil.rmtree"):
        _keep(arguments[0], "delete")


def _keep(file: object, harm: str) -> None:
    """The script is about to create this file, or if it exists to do it this harm."""
    if not isinstance(file, str | bytes | os.PathLike):
        return
    guard, path = _guarded[-1], Path(os.fsdecode(file)).resolve()
    if not path.exists():
        guard.made.add(path)
    elif harm and not guard.made & {path, *path.parents} and any(_is_users(path, top) for top in guard.folders):
        raise Stopped(f"{harm} {path.name}")


def _is_users(path: Path, folder: Path) -> bool:
    """Libraries keep their locks and caches in hidden folders."""
    steps = path.relative_to(folder).parts if path.is_relative_to(folder) else None
    return steps is not None and not any(step.startswith((".", "__pycache__", "site-packages")) for step in steps)
