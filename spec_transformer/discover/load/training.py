"""Stopping a top-level statement that turns out to train a model, although its syntax did not show that."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Training(BaseException):
    """An optimiser was about to take a step. No `except Exception` of the script's can catch this."""


@contextmanager
def stopping_training() -> Iterator[None]:
    if "torch" not in sys.modules:
        yield
        return
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    with register_optimizer_step_pre_hook(_stop):
        yield


def _stop(*arguments: Any) -> None:
    raise Training
