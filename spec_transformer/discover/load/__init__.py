"""From a target's name to the object that it names. Importing this package imports no torch."""

from .advice import GUARD
from .finder import notes
from .importing import import_source
from .names import is_file, lookup, split

__all__ = ["GUARD", "import_source", "is_file", "lookup", "notes", "split"]
