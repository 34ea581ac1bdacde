"""What `spec-transformer init` does."""

from ..data.config import FILE, read_config
from ..data.config_edit import with_targets
from ..data.errors import NoVerdict
from ..data.results import TargetReport
from ..discover.project import candidate_files
from ..report.files import write_atomically
from ..report.text import visible
from ..runner.plan import covers
from ..runner.pool import Pool
from ..runner.start import start_checker
from .console import progress, say

NEXT = """
Next:
  spec-transformer check                              see the verdicts
  spec-transformer check --json spec-baseline.json    record them, for --baseline in CI"""


def set_up(paths: list[str], timeout: float) -> int:
    listed = [target.name for target in read_config().targets]
    found = _find(candidate_files(paths), timeout)
    if not found:
        raise NoVerdict(
            f"Found no Transformer code in {', '.join(paths)}. Name its file, as in `spec-transformer init net.py`, "
            "or check it directly with `spec-transformer check file.py:Name`."
        )
    new = [name for name in found if not any(covers(entry, name) for entry in listed)]
    if new:
        write_atomically(FILE, with_targets(FILE.read_bytes().decode() if FILE.exists() else "", new))
        say("\n  ".join([f"Added to {FILE}:", *map(visible, new)]))
    else:
        say(f"{FILE} already lists every target that was found.")
    say(NEXT)
    return 0


def _find(files: list[str], timeout: float) -> list[str]:
    found = []
    with Pool(start_checker(), progress, timeout) as pool:
        for file in files:
            for member in pool.members(file):
                if isinstance(member, TargetReport):
                    say(visible(f"Skipped {file}: {member.error}"))
                elif member != file:
                    found.append(member)
    return found
