"""The checks, by area; a large area has a file for each of its invariants. Importing a file registers its checks."""

import importlib
import pkgutil

from .registry import REGISTRY, Check

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["REGISTRY", "Check"]
