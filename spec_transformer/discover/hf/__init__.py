"""Everything that is known about Hugging Face's transformers. Only `build` imports the library."""

from .conventions import recognise
from .loading import build

__all__ = ["build", "recognise"]
