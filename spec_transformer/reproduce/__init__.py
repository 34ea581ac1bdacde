"""Standalone scripts that show a failure with nothing but torch and the target."""

from .script import standalone_script

__all__ = ["standalone_script"]
