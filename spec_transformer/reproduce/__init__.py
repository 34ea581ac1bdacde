"""Standalone scripts that show a failure with nothing but torch and the target.

A script has a function `build`, which `rebuild` writes, and a function `main`, which comes from one of two places.
`from_comparison` runs the failed check again on a tape, and writes out how the two numbers that it compared were made.
`from_recipe` is for faults that lie inside a call: it copies a function of `shows` into the script, and calls that.
"""

from .script import standalone_script

__all__ = ["standalone_script"]
