"""Putting a script together. Each candidate is run before it is handed out, and kept only if it shows the fault."""

import re
import textwrap

import torch

from ..checks import Check
from ..data.case import Case
from ..data.request import Options, Target
from ..discover.prepare import Prepared
from ..primitives.violation import Violation
from ..subject import Subject
from .candidates import candidates
from .rebuild import rebuild


def standalone_script(
    prepared: Prepared,
    target: Target,
    options: Options,
    check: Check,
    subject: Subject,
    case: Case,
    violation: Violation,
) -> str:
    """A script that exits with 1 while the fault is there, and with 0 after; empty if none could be made to show it."""
    whole = prepared.subject
    for candidate in candidates(whole, check, subject, case, violation):
        if candidate.shows_fault(whole):
            imports, build = rebuild(prepared, target, options, candidate.preamble)
            paragraphs = [
                f"{check.id} fails in {target.name}.",
                re.sub(r" If [^.]* say --declare .*", "", f"{violation.seen} {violation.cause}"),
            ]
            paragraphs.append(f"This script exits with 0 once that is fixed. Seen with torch {torch.__version__}.")
            lines = [line for paragraph in paragraphs for line in [*textwrap.wrap(paragraph, 110), ""]][:-1]
            heading = "\n".join(f"# {line}".rstrip() for line in lines)
            ending = 'if __name__ == "__main__":\n    sys.exit(main())'
            return f"{heading}\n\n{candidate.text(build, imports)}\n\n\n{ending}\n"
    return ""
