"""Compiled targets run as written while they are examined, and compiled whenever their numbers are judged."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

MOST_GRAPHS = 4096


def uncompiled() -> AbstractContextManager[Any]:
    return torch.compiler.set_stance("force_eager")


@contextmanager
def compiled() -> Iterator[None]:
    """torch's limit on graphs is lifted: past it, torch would fall back to eager mode, which of course agrees."""
    limits = {"cache_size_limit": MOST_GRAPHS, "accumulated_cache_size_limit": MOST_GRAPHS}
    with torch.compiler.set_stance("default"), torch._dynamo.config.patch(limits):
        yield
