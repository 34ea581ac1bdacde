"""What the imports for the current target have done, so that it can be reported and then undone."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

NOT_OWNED = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])


@dataclass
class Record:
    roots: set[Path] = field(default_factory=set)  # the user's folders
    search_path: list[str] = field(default_factory=list)  # sys.path before the user's code could add its own folders
    notes: list[str] = field(default_factory=list)  # how the imports differed from plain ones, where that may matter
    failures: list[str] = field(default_factory=list)  # those notes that tell of a statement which raised
    missing: list[str] = field(default_factory=list)  # advice on each absent module that only a function reads
    undo: list[Callable[[], None]] = field(default_factory=list)  # for each patch of an imported object
    quiet: bool = False
    registered: bool = False  # a library was asked to register or patch something, which cannot be undone
    wrote: bool = False  # a write was diverted, or a program was started
    rewritten: bool = False  # a file is no Python as it stands

    def owns(self, folder: str) -> bool:
        """Whether the folder holds the user's own code, and not the standard library, a package or this tool."""
        path = Path(folder).absolute()
        installed = {"site-packages", "dist-packages"}.intersection(path.parts) or any(
            map(path.is_relative_to, NOT_OWNED)
        )
        added = [Path(entry).absolute() for entry in sys.path if self.search_path and entry not in self.search_path]
        return not installed and any(map(path.is_relative_to, [*self.roots, *added]))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @contextmanager
    def passing_over_missing_modules(self) -> Iterator[None]:
        """For statements that the target may have nothing to do with. What their code lacks is worth no note."""
        quiet, self.quiet = self.quiet, True
        try:
            yield
        finally:
            self.quiet = quiet

    def clear(self) -> None:
        vars(self).update(vars(Record()))


RECORD = Record()
LOADED_FILES: set[Path] = set()  # all of the user's that this process has imported, for any target
