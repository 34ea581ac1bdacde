"""Constructing a class or factory small, from the roles of its parameters."""

from .budget import Budget, TooLarge
from .builder import Builder, scope_of
from .built import Built, builders, construct

__all__ = ["Budget", "Builder", "Built", "TooLarge", "builders", "construct", "scope_of"]
