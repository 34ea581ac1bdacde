"""A bound on what a construction may allocate. Defaults can mean billions of parameters."""

import math
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...data.errors import NoVerdict

MOST_NUMBERS = 500_000_000
ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)


class TooLarge(NoVerdict):
    pass


class Budget(TorchFunctionMode):
    """Refuses a construction before it allocates more than MOST_NUMBERS.

    It also zeroes what `torch.empty` returns. Code that means to load a checkpoint leaves its weights uninitialised.
    """

    left = MOST_NUMBERS

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in ALLOCATORS:
            shape = args[0] if args and isinstance(args[0], tuple | list) else kwargs.get("size", args)
            self.left -= math.prod(size for size in shape if isinstance(size, int))
            if self.left < 0:
                raise TooLarge(
                    f"building it would allocate over {MOST_NUMBERS // 10**6} million numbers. Give it smaller sizes "
                    "with --arg NAME=VALUE, or point at a factory that builds it small."
                )
        return (torch.zeros if func is torch.empty and "memory_format" not in kwargs else func)(*args, **kwargs)
