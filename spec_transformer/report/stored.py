"""Read back a JSON report that this or an earlier release wrote."""

import json
from collections.abc import Callable
from dataclasses import fields
from math import isfinite
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from ..data.errors import NoVerdict

FORMAT = 1  # later releases may add fields to this format, and never change or drop one

T = TypeVar("T")


def read_stored(path: Path, command: str, parse: Callable[[dict[str, Any]], T]) -> T:
    """The report of `command` in this file. `parse` may assume the right shape: any other becomes a NoVerdict."""
    remake = f"Write one with `spec-transformer {command} --json FILE`."
    try:
        data = json.loads(path.read_bytes())  # from bytes, json sees through a BOM and UTF-16
    except OSError as error:
        raise NoVerdict(f"Cannot read {path}: {error.strerror}. {remake}") from error
    except ValueError as error:
        raise NoVerdict(f"{path} is not JSON: {error}. {remake}") from error
    try:
        if data["format"] != FORMAT:
            raise NoVerdict(f"{path} has format {data['format']!r}, and this release reads {FORMAT}. Upgrade it.")
        return parse(data)
    except KeyError as error:
        raise NoVerdict(f"{path} is not a report of `{command}`: {error} is missing. {remake}") from error
    except (AttributeError, TypeError) as error:
        raise NoVerdict(f"{path} is not a report of `{command}`: {error}. {remake}") from error


def from_fields(kind: Any, data: dict[str, Any], **built: Any) -> Any:
    """The dataclass `kind`, from the entries of `data` that are its fields. Other entries are passed over.

    An entry of the wrong type raises TypeError. Fields that hold dataclasses themselves are given as `built`.
    """
    values = dict(built)
    for field in fields(kind):
        if field.name in data and field.name not in built:
            value = data[field.name]
            if not _has_type(value, field.type):
                raise TypeError(f"{field.name} cannot be {value!r}")
            values[field.name] = value
    return kind(**values)


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin is UnionType:
        return any(_has_type(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list) and all(_has_type(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_has_type(item, arguments[1]) for item in value.values())
    if annotation is float:
        return isinstance(value, int | float) and isfinite(value)
    return annotation is Any or isinstance(value, annotation)
