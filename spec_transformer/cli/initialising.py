"""What `spec-transformer init` does: find a project's Transformer code, and list it in pyproject.toml."""

from ..data.config import FILE, read_config
from ..data.config_edit import with_targets
from ..data.errors import NoVerdict
from ..discover.project import candidate_files
from ..report.files import write_atomically
from ..report.text import visible
from ..runner.naming import Selection
from ..runner.pool import Pool, Unfinished
from ..runner.start import start_checker
from .console import progress, say

NEXT = """
Next:
  spec-transformer check                              see the verdicts
  spec-transformer check --json spec-baseline.json    record them, for --baseline in CI"""


def initialise(paths: list[str], timeout: float) -> int:
    listed = Selection(target.name for target in read_config().targets)
    found = _find_targets(candidate_files(paths), timeout)
    if not found:
        raise NoVerdict(
            f"Found no Transformer code in {', '.join(paths)}. Name its file, as in `spec-transformer init net.py`, "
            "or check it directly with `spec-transformer check file.py:Name`."
        )
    new = [name for name in found if name not in listed]
    if new:
        text = FILE.read_bytes().decode() if FILE.exists() else ""  # read_text would change the line ends
        write_atomically(FILE, with_targets(text, new))
        say("\n  ".join([f"Added to {FILE}:", *map(visible, new)]))
    else:
        say(f"{FILE} already lists every target that was found.")
    say(NEXT)
    return 0


def _find_targets(files: list[str], timeout: float) -> list[str]:
    found = []
    with Pool(start_checker(), progress, timeout) as pool:
        for file in files:
            try:
                found += pool.contents(file).targets
            except Unfinished as unfinished:
                say(visible(f"Skipped {file}: {unfinished}"))
    return found
