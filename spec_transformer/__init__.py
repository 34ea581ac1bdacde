"""Conformance checks and benchmarks for Transformer code.

Importing this package imports nothing else: the names below are loaded on first use, and torch later still.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import assert_conforms, check, compare, load
    from .data.errors import NoVerdict
    from .pytest_checks import parametrize_with_checks

__version__ = "0.2.0"
__all__ = ["NoVerdict", "assert_conforms", "check", "compare", "load", "parametrize_with_checks"]
_HOMES = {
    "NoVerdict": ".data.errors",
    "assert_conforms": ".api",
    "check": ".api",
    "compare": ".api",
    "load": ".api",
    "parametrize_with_checks": ".pytest_checks",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
