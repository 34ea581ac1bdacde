"""The attempts to build a target, and what a successful one gives."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from ...data.errors import unknown
from ...data.names import role
from ...data.profile import Entry
from ...subject import Stream
from ...subject.modules import type_name, walk
from ..load import complete
from ..signatures import constructor_parameters
from ..sizes import Sizes
from .budget import Budget
from .builder import Builder, scope_of


@dataclass
class Built:
    """An object, and what its construction tells about it."""

    obj: Any
    text: str  # an expression that builds it
    name: str  # as the user knows it
    facts: dict[str, Any] = field(default_factory=dict)  # role -> the value that it was given
    flags: dict[str, bool] = field(default_factory=dict)  # its boolean arguments
    imports: dict[str, str] = field(default_factory=dict)  # name in `text` -> module
    entries: dict[str, Entry] = field(default_factory=dict)  # for the profile
    only: tuple[str, ...] | None = None  # the call's parameters that may be used, where a library's are known
    memory: tuple[Stream, str, int] | None = None  # the content, layout and length of a fixed second sequence
    owned: bool = True  # False if the user may hold it too
    from_class: bool = False  # so its weights are initial ones, and none of its own
    module: ModuleType | None = None  # in which it was found by name
    notes: tuple[str, ...] = ()  # on how its file's import differed from a plain one


def builders(maker: Any, sizes: Sizes, arguments: dict[str, Any]) -> Iterator[Builder]:
    """Ways to build it, best first: small, with unset sizes given, to fit its file's globals, plainer, by default."""
    scope = scope_of(maker)
    sizes = replace(sizes, **_sizes_in(arguments, "width", "heads"))
    if sizes.own_head_width and _has_own_head_width(maker):
        yield Builder(scope, sizes, arguments)
    sizes = replace(sizes, own_head_width=None)
    yield Builder(scope, sizes, arguments)
    yield Builder(scope, sizes, arguments, fill_unset=True)
    for guess in (sizes.head_width, sizes.width, sizes.heads):  # the first can be a width, a vocabulary or a head count
        yield Builder(scope, sizes, arguments, guess=guess)
    if constants := _sizes_in(scope, "width", "heads", "vocab"):
        yield Builder(scope, replace(sizes, **constants), arguments)
    if constructor_parameters(maker):
        yield Builder(scope, sizes, arguments, keep_length=True)
        yield Builder(scope, replace(sizes, length=12, kv_heads=sizes.heads), arguments, fill_unset=True)
        yield Builder(scope, replace(sizes, ff=sizes.width, window=16, kv_heads=sizes.heads), arguments)
        yield Builder(scope, replace(sizes, image=5 * sizes.patch), arguments)
        yield Builder(scope, replace(sizes, width=256, heads=8), arguments, keep_defaults=True)


def _has_own_head_width(maker: Any) -> bool:
    """Whether its defaults show that heads times their width need not be its width. That tells the two apart."""
    defaults = {role("constructor", p.name): p.default for p in constructor_parameters(maker)}
    heads, head_width = defaults.get("heads"), defaults.get("head_width")
    if type(heads) is not int or type(head_width) is not int or "width" not in defaults:
        return False
    return head_width > 0 and defaults["width"] != heads * head_width


def _sizes_in(values: Mapping[str, Any], *wanted: str) -> dict[str, Any]:
    by_role = {role("constructor", name): value for name, value in values.items() if type(value) is int}
    return {found: by_role[found] for found in wanted if found in by_role}


def construct(maker: Any, builder: Builder, limited: bool = True) -> Built:
    """With `limited` off there is no bound on its size, for a factory that loads real weights."""
    with Budget() if limited else nullcontext():
        obj = builder.make(maker)
    for cls in {type(module) for module in walk(obj).values()}:
        complete(cls)
    name = type_name(maker)
    if stray := builder.arguments.keys() - builder.offered:
        raise unknown(f"argument of {name},", min(stray), builder.offered or ["(it takes none)"])
    is_class = isinstance(maker, type)
    text = builder.text(obj)
    return Built(obj, text, name, builder.facts, builder.flags, builder.imports, owned=is_class, from_class=is_class)
