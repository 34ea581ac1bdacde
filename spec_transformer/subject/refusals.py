"""What goes wrong in the target's code, as opposed to ours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..data.text import first_line
from .nested import tensors_in


class Refused(Exception):
    """The target raised an exception."""

    @property
    def deliberate(self) -> bool:
        """Whether it is of the kind that code raises to state a limit, as opposed to a crash."""
        return isinstance(self.__cause__, AssertionError | ValueError | NotImplementedError)


class Misshapen(Refused):
    """The target returned something without the batch and length that it was given."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], result: Any) -> "Misshapen":
        given, returned = tensors_in(list(arguments.values())), tensors_in(result)
        before = tuple(given[0].shape) if given else ()
        after = tuple(returned[0].shape) if returned else repr(result)[:80]
        return cls(f"an input of shape {before} gave {after}")


@contextmanager
def refusals() -> Iterator[None]:
    """Turn whatever the target's code raises into `Refused`."""
    try:
        yield
    except (Refused, MemoryError):
        raise
    except Exception as error:
        name, message = type(error).__name__, first_line(error, 300)
        raise Refused(f"{name}: {message}" if message else name) from error
