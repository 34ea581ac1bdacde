"""What goes wrong in the target's code, as opposed to ours."""

import dis
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..data.text import described
from .nested import tensors_in


class Refused(Exception):
    """The target raised an exception."""

    @property
    def deliberate(self) -> bool:
        """Whether a `raise` or an `assert` states a limit, as opposed to a crash."""
        return isinstance(self.__cause__, AssertionError | ValueError | NotImplementedError) and self._from_raise

    @property
    def crash(self) -> bool:
        """Whether an operation failed on an index or a shape."""
        failed = isinstance(self.__cause__, IndexError | RuntimeError) and not self._from_raise
        return failed and not isinstance(self.__cause__, NotImplementedError) and "memory" not in str(self)

    @property
    def _from_raise(self) -> bool:
        last = self.__cause__.__traceback__ if self.__cause__ else None
        while last and last.tb_next:
            last = last.tb_next
        return last is not None and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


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
        raise Refused(described(error)) from error
