"""Turning what goes wrong in an import into advice."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...data.errors import NoVerdict

FORMS = "A target is file.py:Name, package.module:Name, file.py or hf:NAME."
GUARD = "The target depends on this statement. Have it take the value as an argument, or point at a factory."
DENIED = "Your files cannot be written to during an import. Name a build folder in SPEC_TRANSFORMER_WRITABLE."


@contextmanager
def advising(source: str) -> Iterator[None]:
    """Hide our arguments from a script that parses its own, and turn whatever it raises into advice."""
    arguments, sys.argv = sys.argv, [source]
    try:
        yield
    except NoVerdict:
        raise
    except ModuleNotFoundError as error:
        if f"{source}.".startswith(f"{error.name}."):
            raise NoVerdict(f"There is no module {error.name!r} for {sys.executable}. {_meant(source)}") from error
        raise NoVerdict(not_installed(error, source, sys.executable)) from error
    except SystemExit as error:
        raise NoVerdict(f"Importing {source} called exit({error.code!r}){place(error)}. {GUARD}") from error
    except SyntaxError as error:
        raise NoVerdict(f"Cannot import {source}: {error.msg} ({error.filename}:{error.lineno}).") from error
    except Exception as error:
        hint = "" if isinstance(error, ImportError | NameError) else f" {GUARD}"
        if isinstance(error, FileNotFoundError):
            hint += " A statement that only makes this file is not run."
        if "Permission denied" in str(error):
            hint = f" {DENIED}"
        raise NoVerdict(f"Importing {source} raised {type(error).__name__}: {error}{place(error)}.{hint}") from error
    finally:
        sys.argv = arguments


def not_installed(error: ModuleNotFoundError, who: str, python: str = "this Python") -> str:
    return (
        f"{who} needs the module {error.name or str(error)!r}, which is not installed{place(error)}. "
        f"Install it for {python}, or add its folder to PYTHONPATH."
    )


def _meant(source: str) -> str:
    """Advice for a dotted name that is no module."""
    module, _, name = source.rpartition(".")
    if Path(f"{source}.py").is_file():
        return f"Did you mean {source}.py?"
    return f"Did you mean {module}:{name}?" if hasattr(sys.modules.get(module), name) else FORMS


def place(error: BaseException) -> str:
    """The innermost top-level statement that was running."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    if not frames:
        return ""
    return f" ({location(frames[-1].filename, frames[-1].lineno)})"


def location(file: str, line: int | None = None) -> str:
    """Such as `train.py:12`, from the working folder if the file lies in it."""
    name = file.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"{name}:{line}" if line else name
