"""What every search for a call starts from."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...data.case import Case
from ...data.profile import Origin, Profile
from ...subject import Misshapen, Refused, Stream, Subject
from ...subject.code import raised_at
from ...subject.convention import Convention
from ...subject.layouts import Layout
from ..construct import Built
from ..facts import names, token_tables, widths
from ..sizes import Sizes
from .roles import Signature

SMALL_TOKENS = 4  # ids below this often mean padding, start or end without saying so
MOST_TOKENS = 400
LONGEST_PROBE = 1024


class Uncallable(Exception):
    """No candidate ran. The message is the first candidate's error."""

    def __init__(self, draft: "Draft") -> None:
        first = draft.errors[0] if draft.errors else Refused("it returns nothing that depends on position")
        super().__init__(f"{first}{raised_at(first.__cause__ or first)}")
        self.misshapen = isinstance(first, Misshapen)
        self.undefined = isinstance(first.__cause__, NameError)
        self.kind = draft.kind


@dataclass
class Draft:
    """A target that was not yet called, and the candidates for its inputs."""

    built: Built
    signature: Signature
    profile: Profile
    facts: dict[str, Any]
    sizes: Sizes
    dtype: torch.dtype
    device: torch.device
    seed: int
    allocated: bool = False  # it runs only once a method has set up its caches
    errors: list[Refused] = field(default_factory=list)  # of the candidates so far

    @property
    def kind(self) -> str:
        return self.profile.value("kind")

    @property
    def names(self) -> list[str]:
        return names(self.built)

    def subject(self, convention: Convention, stream: Stream, length: int, headed: bool) -> Subject:
        """One candidate."""
        fixed = {name: 1 for name, axis in (("batch", "B"), ("heads", "H")) if axis not in convention.layout.axes}
        if self.allocated:
            fixed.setdefault("batch", self.batch(self.lengths()[0]))
        if headed and "heads" in self.facts:
            fixed.setdefault("heads", self.facts["heads"])
        probe = Case(
            batch=self.batch(length),
            length=length,
            memory=self._memory_length(length),
            split=length // 2,
            heads=4,
            width=self.sizes.head_width if headed else Case.width,
            seed=100 * self.seed,
        )
        return Subject(
            self.built.obj,
            convention,
            Profile(self.profile),
            stream,
            replace(probe, **fixed),
            headed=headed,
            fixed=fixed,
            facts=self.facts,
            dtype=self.dtype,
            device=self.device,
        )

    def batch(self, length: int) -> int:
        """A batch size that is unlike the other axes, and whose product with the heads is too."""
        taken = {self.facts.get("heads"), self.facts.get("kv_heads"), length, length / self.facts.get("heads", 4)}
        return next(size for size in (3, 2, 6, 11) if size not in taken)

    def _memory_length(self, length: int) -> int:
        if self.built.memory:
            return self.built.memory[2]
        return 10 if 5 in (self.facts.get("heads"), length) else 5

    def lengths(self) -> list[int]:
        """An odd one first. The others are for code that takes only multiples of a block, or one length."""
        first = 9 if self.facts.get("heads") == 7 else 7
        stated = [self.facts.get("length"), 2 * self.facts.get("window", 0)]
        usable = [length for length in stated if type(length) is int and 1 < length <= LONGEST_PROBE]
        return list(dict.fromkeys([first, 12, 16, *usable, 64, 128, 6]))

    def layouts(self, usual: tuple[str, ...]) -> list[Layout]:
        if "layout" in self.profile:
            return [Layout(self.profile.value("layout"))]
        if self.facts.get("batch_first") is False:
            usual = tuple(sorted(usual, key=lambda axes: axes != "TBD"))
        return list(map(Layout, usual))

    def note_layout(self, subject: Subject) -> None:
        origin: Origin = "config" if "batch_first" in self.facts else "probed"
        subject.profile.note("layout", subject.convention.layout.axes, origin)

    def tokens(self) -> Stream:
        """Ids that every table holds, less those that may be special: the first few and the last."""
        tables = [table.num_embeddings for table in token_tables(self.built.obj) if table.num_embeddings > SMALL_TOKENS]
        from_library = self.built.only is not None and "vocab" in self.facts
        vocabulary = min(tables) if tables and not from_library else self.facts.get("vocab", 16)
        usable = [token for token in range(min(vocabulary, MOST_TOKENS)) if token not in self.facts["special"]]
        if len(usable) > 3 * SMALL_TOKENS:
            return Stream(tuple(usable[SMALL_TOKENS:-1]))
        return Stream(tuple(usable[1:] or usable))

    def features(self) -> list[Stream]:
        if "width" in self.profile:
            return [Stream(width=self.profile.value("width"))]
        return [Stream(width=width) for width in widths(self.built.obj, self.facts) or [self.sizes.width]]
