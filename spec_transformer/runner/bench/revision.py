"""Another git revision of the user's project, in a temporary folder. The checkout and its index stay as they are."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...data.errors import NoVerdict
from ...discover.load import is_file, split

PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")  # one file, with every path


@dataclass(frozen=True)
class Revision:
    name: str
    checkout: Path
    copy: Path

    def moved(self, path: Path) -> Path:
        """The copy's counterpart of a path in the checkout. Any other path stays."""
        return self.copy / path.resolve().relative_to(self.checkout) if self._in_project(path) else path

    def target(self, name: str) -> str:
        """The name of this target in the copy. A module keeps its name, and is found through `environment`."""
        source, attribute = split(name)
        if name.startswith("hf:") or not is_file(source):
            return name
        file = self.moved(Path(source).expanduser().absolute())
        if not file.exists():
            raise NoVerdict(f"{source} does not exist at {self.name}. Commit it there, or use --against OTHER-TARGET.")
        return f"{file}:{attribute}" if attribute else str(file)

    def environment(self) -> dict[str, str]:
        """Search the copy first, so that an editable install of the project does not lead back to the checkout."""
        searched = [Path(entry) for entry in sys.path if entry and self._in_project(Path(entry))]
        inherited = [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        folders = [*map(self.moved, searched), self.copy, self.copy / "src", *map(self.moved, inherited)]
        return {"PYTHONPATH": os.pathsep.join(str(folder) for folder in dict.fromkeys(folders))}

    def require_isolated(self, target: str, imported: list[Path]) -> None:
        """Refuse to compare the working tree with itself."""
        if strays := [file for file in imported if self._in_project(file)]:
            raise NoVerdict(
                f"The code at {self.name} imported {strays[0]} from the working tree, so it is not the old code. "
                "Commit that file, or put its folder on PYTHONPATH."
            )
        if not any(file.is_relative_to(self.copy) for file in imported):
            raise NoVerdict(
                f"{target} is not code of this repository, so it is the same at {self.name}. Use --against."
            )

    def _in_project(self, path: Path) -> bool:
        """Whether the path lies in the checkout, and not in a virtual environment inside it."""
        path = path.resolve()
        environment = Path(sys.prefix).resolve()
        installed = path.is_relative_to(environment) and not self.checkout.is_relative_to(environment)
        return path.is_relative_to(self.checkout) and not installed


@contextmanager
def exported(name: str) -> Iterator[Revision]:
    """The named commit's files, written through an index of our own: `git archive` leaves out `export-ignore` ones."""
    root = git("rev-parse", "--show-toplevel", failure="--against-rev must be run inside a git repository.")
    unknown = f"git knows no commit {name!r}. Check its spelling; in a shallow clone, fetch it first."
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", failure=unknown)
    with tempfile.TemporaryDirectory(prefix="spec-transformer-") as folder:
        revision = Revision(name, checkout=Path(root).resolve(), copy=Path(folder).resolve() / "tree")
        own_index = {"GIT_INDEX_FILE": str(Path(folder) / "index")}
        for command in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={revision.copy}/"]):
            git("-C", root, *PLAIN_INDEX, *command, failure=f"Cannot copy the files of {name}.", env=own_index)
        revision.moved(Path.cwd()).mkdir(parents=True, exist_ok=True)
        yield revision


def git(*arguments: str, failure: str, env: dict[str, str] | None = None) -> str:
    """What git prints. If it fails, NoVerdict says `failure` and then git's own message."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, env=os.environ | (env or {}))
    except OSError as error:
        raise NoVerdict(f"Cannot run git: {error.strerror}. Install it, or put it on PATH.") from error
    if done.returncode:
        raise NoVerdict(f"{failure} {done.stderr.strip()}".strip())
    return done.stdout.strip()
