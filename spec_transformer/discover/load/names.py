"""The parts of a target's name: a file or a module, and an attribute."""

import re
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType

from ...data.errors import NoVerdict, did_you_mean
from .advice import FORMS
from .modules import execution_of


def split(name: str) -> tuple[str, str | None]:
    """The file or module, and the attribute if one is named. The colon of a Windows drive is no separator."""
    found = re.fullmatch(r"(.+?)::?([^:/\\]*)", name)
    return (found[1], found[2] or None) if found else (name, None)


def is_file(source: str) -> bool:
    """Whether the source is spelt as a path, not as a dotted module."""
    return source.endswith((".py", ".ipynb")) or not all(word.isidentifier() for word in source.split("."))


def lookup(module: ModuleType, attribute: str) -> object:
    """A module's attribute, or an attribute of that: `Model`, `model.encoder`, `model.layers.0`."""
    found: object = module
    for word in attribute.split("."):
        if not hasattr(found, word):
            raise NoVerdict(f"{module.__name__} has no {attribute!r}. {_instead(module, found, word)}")
        found = getattr(found, word)
    return found


def _instead(module: ModuleType, holder: object, word: str) -> str:
    """Advice for an attribute that is missing."""
    members = {name: member for name, member in getattr(holder, "__dict__", {}).items() if callable(member)}
    own = sorted(name for name, member in members.items() if getattr(member, "__module__", "") == module.__name__)
    listed = f"Choose from: {', '.join(own)}." if own else "Name a function, a class or an instance."
    execution = execution_of(holder)
    names = [*dir(holder), *(execution.program.binders if execution else ())]
    return did_you_mean(word, [name for name in names if not name.startswith("_") and name != word]) or listed


def existing_file(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    if (path / "__init__.py").is_file():
        return path.resolve() / "__init__.py"
    if path.is_dir():
        raise NoVerdict(
            f"{source} is a folder. Name a file in it, run `spec-transformer init {source}` to list its targets, "
            f"or give hf:{source} if it holds a Hugging Face model."
        )
    if not path.is_file():
        near = get_close_matches(path.name, [file.name for file in path.parent.glob("*.py")], n=1)
        hint = f"Did you mean {str(Path(source).with_name(near[0]))!r}?" if near else FORMS
        raise NoVerdict(f"There is no file {source}. {hint}")
    if path.suffix not in (".py", ".ipynb"):
        raise NoVerdict(f"{source} is no Python file or notebook. Save the code that defines the model as a .py file.")
    return path.parent.resolve() / path.name
