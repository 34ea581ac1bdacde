"""Another git revision of the user's project, in a temporary folder. The checkout and its index stay as they are."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..data.errors import NoVerdict
from ..discover.load import is_file, split


@dataclass(frozen=True)
class Revision:
    name: str
    checkout: Path
    copy: Path

    def moved(self, path: Path) -> Path:
        """The copy's counterpart of a path in the checkout. Any other path stays."""
        return self.copy / path.resolve().relative_to(self.checkout) if self._is_ours(path) else path

    def target(self, name: str) -> str:
        source, attribute = split(name)
        if name.startswith("hf:") or not is_file(source):
            return name
        file = self.moved(Path(source).expanduser().absolute())
        if not file.exists():
            raise NoVerdict(f"{source} does not exist at {self.name}. Commit it there, or use --against OTHER-TARGET.")
        return f"{file}:{attribute}" if attribute else str(file)

    def environment(self) -> dict[str, str]:
        """Search the copy first, so that an editable install of the project does not lead back to the checkout."""
        folders = [self.moved(Path(entry)) for entry in sys.path if entry and self._is_ours(Path(entry))]
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        entries = [*folders, self.copy, self.copy / "src", *(self.moved(Path(e).absolute()) for e in inherited)]
        return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(map(str, entries)))}

    def require_isolated(self, target: str, imported: list[Path]) -> None:
        """Refuse to compare the working tree with itself."""
        if strays := [file for file in imported if self._is_ours(file)]:
            raise NoVerdict(
                f"The code at {self.name} imported {strays[0]} from the working tree, so it is not the old code. "
                "Commit that file, or put its folder on PYTHONPATH."
            )
        if not any(file.is_relative_to(self.copy) for file in imported):
            raise NoVerdict(
                f"{target} is not code of this repository, so it is the same at {self.name}. Use --against."
            )

    def _is_ours(self, path: Path) -> bool:
        """A virtual environment inside the checkout is no part of the project."""
        path, prefix = path.resolve(), Path(sys.prefix).resolve()
        installed = path.is_relative_to(prefix) and not self.checkout.is_relative_to(prefix)
        return path.is_relative_to(self.checkout) and not installed


@contextmanager
def exported(name: str) -> Iterator[Revision]:
    checkout = Path(git("rev-parse", "--show-toplevel", failure="--against-rev must be run inside a git repository."))
    unknown = f"git knows no commit {name!r}. Check its spelling; in a shallow clone, fetch it first."
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", failure=unknown)
    with tempfile.TemporaryDirectory(prefix="spec-transformer-") as folder:
        revision = Revision(name, checkout.resolve(), Path(folder).resolve() / "tree")
        failure, index = f"Cannot copy the files of {name}.", {"GIT_INDEX_FILE": str(Path(folder) / "index")}
        in_root = "-C", str(checkout), "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"
        git(*in_root, "read-tree", commit, failure=failure, env=index)
        git(*in_root, "checkout-index", "--all", f"--prefix={revision.copy}/", failure=failure, env=index)
        revision.moved(Path.cwd()).mkdir(parents=True, exist_ok=True)
        yield revision


def git(*arguments: str, failure: str, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, env=os.environ | (env or {}))
    except OSError as error:
        raise NoVerdict(f"Cannot run git: {error.strerror}. Install it, or put it on PATH.") from error
    if done.returncode:
        raise NoVerdict(f"{failure} {done.stderr.strip()}".strip())
    return done.stdout.strip()
