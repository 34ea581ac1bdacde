"""Train mode without its noise."""

from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..subject import Subject

RATE_POSITIONS = {functional.scaled_dot_product_attention: 4, functional.multi_head_attention_forward: 10}


class NoDropout(TorchFunctionMode):
    """Sets every dropout rate to zero, wherever it is stored."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", ""):
            return args[0] if args else kwargs["input"]
        if func in RATE_POSITIONS:
            args = tuple(0.0 if position == RATE_POSITIONS[func] else arg for position, arg in enumerate(args))
            kwargs = {name: 0.0 if name == "dropout_p" else arg for name, arg in kwargs.items()}
        return func(*args, **kwargs)


def training_without_dropout(subject: Subject) -> Subject:
    return subject.training().under(lambda call: NoDropout())
