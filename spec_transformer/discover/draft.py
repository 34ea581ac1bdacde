"""What every search for a call starts from."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..data.case import Case
from ..data.profile import Profile
from ..subject import Misshapen, Refused, Stream, Subject
from ..subject.convention import Convention
from ..subject.layouts import Layout
from .build import Built
from .facts import token_tables, widths
from .roles import Signature
from .sizes import Sizes

SMALL_TOKENS = 4  # ids below this often mean padding, start or end without saying so


class Uncallable(Exception):
    """No candidate ran. The message is the first candidate's error."""

    def __init__(self, draft: "Draft") -> None:
        first = draft.errors[0] if draft.errors else Refused("it returns nothing that depends on position")
        super().__init__(str(first))
        self.misshapen, self.kind = isinstance(first, Misshapen), draft.profile.value("kind")


@dataclass
class Draft:
    """Everything that a search starts from."""

    built: Built
    signature: Signature
    profile: Profile
    facts: dict[str, Any]
    sizes: Sizes
    dtype: torch.dtype
    device: torch.device
    seed: int
    errors: list[Refused] = field(default_factory=list)

    def batch(self, length: int) -> int:
        """A batch size that is unlike the other axes, and whose product with the heads is too."""
        taken = {self.facts.get("heads"), self.facts.get("kv_heads"), length, length / self.facts.get("heads", 4)}
        return next(size for size in (3, 2, 6, 11) if size not in taken)

    def subject(self, convention: Convention, stream: Stream, length: int, headed: bool) -> Subject:
        fixed = {name: 1 for name, axis in (("batch", "B"), ("heads", "H")) if axis not in convention.layout.axes}
        if headed and "heads" not in fixed and "heads" in self.facts:
            fixed["heads"] = self.facts["heads"]
        memory = self.built.memory[2] if self.built.memory else 10 if 5 in (self.facts.get("heads"), length) else 5
        probe = Case(self.batch(length), length, memory, length // 2, 4, self.sizes.head_width, seed=100 * self.seed)
        return Subject(
            self.built.obj,
            convention,
            Profile(self.profile),
            stream,
            replace(probe, **fixed, **({} if headed else {"width": Case.width})),
            headed=headed,
            fixed=fixed,
            facts=self.facts,
            dtype=self.dtype,
            device=self.device,
        )

    def layouts(self, usual: tuple[str, ...]) -> list[Layout]:
        if "layout" in self.profile:
            return [Layout(self.profile.value("layout"))]
        return [
            Layout(axes)
            for axes in sorted(usual, key=lambda axes: self.facts.get("batch_first") is False and axes != "TBD")
        ]

    def tokens(self) -> Stream:
        tables = [table.num_embeddings for table in token_tables(self.built.obj) if table.num_embeddings > SMALL_TOKENS]
        known = self.built.only is not None and "vocab" in self.facts
        vocabulary = self.facts.get("vocab", 16) if known or not tables else min(tables)
        usable = [token for token in range(min(vocabulary, 400)) if token not in self.facts["special"]]
        return Stream(tuple(usable[SMALL_TOKENS:-1] if len(usable) > 3 * SMALL_TOKENS else usable[1:] or usable))

    def features(self) -> list[Stream]:
        if "width" in self.profile:
            return [Stream(width=self.profile.value("width"))]
        return [Stream(width=width) for width in widths(self.built.obj, self.facts) or [self.sizes.width]]

    def lengths(self) -> list[int]:
        first = 9 if self.facts.get("heads") == 7 else 7
        given = [self.facts.get("length"), 2 * self.facts.get("window", 0)]
        return list(dict.fromkeys([first, 12, 16, *(n for n in given if type(n) is int and 1 < n <= 1024), 64, 128, 6]))
