"""Finding out which of a target's methods some code of ours calls, so that a script can call them too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass
class Spy:
    """Stands in for an object, and reports each call of a method as `note(name, args, kwargs, result)`."""

    _obj: Any
    _note: Callable[[str, Any, Any, Any], object]

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._obj, name)
        if not callable(attribute):
            return attribute

        @wraps(attribute)
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = attribute(*args, **kwargs)
            self._note(name, args, kwargs, result)
            return result

        return noted
