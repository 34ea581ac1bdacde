"""Looking into the tuples, dicts and dataclasses that a target takes and returns."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

RESULT_NAMES = ("logits", "prediction_logits", "last_hidden_state", "output", "out", "hidden_states")


def items(value: Any) -> dict[Any, Any]:
    """The top level of a container, by key, index or field name. Anything else has none."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {}


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """All that it holds, each with the subscripts that reach it. The usual names of a result come first."""
    subscripted = isinstance(value, Mapping | tuple | list)
    held = items(value)
    if not (held or subscripted):
        yield path, value
    for key in sorted(held, key=_rank):
        yield from leaves(held[key], f"{path}[{key!r}]" if subscripted else f"{path}.{key}")


def _rank(key: Any) -> int:
    return RESULT_NAMES.index(key) if key in RESULT_NAMES else len(RESULT_NAMES)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor)]


def float_tensors(value: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if tensor.is_floating_point()]
