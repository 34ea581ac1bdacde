"""Choosing how to show a failure, and putting the script together."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import torch

from ..checks import Check
from ..data.request import Options, Target
from ..diagnose.failure import Failure
from ..discover.prepare import Prepared
from ..primitives.graph import Replayed
from ..primitives.oracle import is_plain_function
from ..primitives.violation import Violation
from ..subject import Subject
from .candidate import Candidate
from .from_comparison import from_comparison, from_one_pair, from_reference
from .from_recipe import from_recipe, one_plain_call
from .imports import target_imports
from .listing import LINE_WIDTH
from .rebuild import build_function

FITTED = ("norm.statistics", "position.sinusoid")  # these fit a formula to the faulty output, which a fix changes
SHOWN_BY_REFERENCE = ("attention.scale", "attention.reaches-all", "numerics.precision")
ADVICE_TO_DECLARE = r" If [^.]* say --declare .*"  # of no use to someone who has only the script
ENDING = """\
if __name__ == "__main__":
    if fault := main():
        sys.exit(f"{check} fails. {{fault}}")
    print("The fault is gone.")
"""


def standalone_script(prepared: Prepared, target: Target, options: Options, failure: Failure) -> str:
    """A script that exits with 1 while the fault is there, and with 0 after; empty if none could be made to show it."""
    check, violation = failure.check, failure.violation
    for way in _ways(prepared.subject, failure):
        with suppress(Exception):  # a script is an extra: failing to write one must not cost the verdict
            for candidate in way:
                if candidate.shows_fault(prepared.subject):
                    code = _code(candidate, prepared, target, options)
                    return f"{_heading(check, target, violation)}\n\n{code}\n\n\n{ENDING.format(check=check.id)}"
    return ""


def _ways(whole: Subject, failure: Failure) -> list[Iterator[Candidate]]:
    """The ways to show the failure, best first. Each does its work only when it is asked for a candidate."""
    check, part, violation = failure.check, failure.subject, failure.violation
    test = partial(check, case=failure.case)
    if isinstance(part.obj, Replayed):  # a stretch of a recorded call, which a script cannot call by itself
        return [from_recipe(check.id, whole, one_plain_call, part, violation)]
    recipe = from_recipe(check.id, part, test, part, violation)
    if check.structural:
        ways = [recipe]
    elif check.id in FITTED:
        ways = [recipe, from_comparison(part, test)]
    else:
        ways = [from_comparison(part, test), recipe]
    if check.id in SHOWN_BY_REFERENCE and is_plain_function(part):
        ways.insert(1, from_reference(part, test))
    if check.id == "mask.window":
        ways.append(from_one_pair(part, test, violation))
    return ways


def _heading(check: Check, target: Target, violation: Violation) -> str:
    paragraphs = [
        f"{check.id} fails in {target.name}.",
        re.sub(ADVICE_TO_DECLARE, "", f"{violation.seen} {violation.cause}"),
        "Run this script from the folder in which the check ran. It exits with 0 once the fault is fixed. "
        f"Seen with torch {torch.__version__}.",
    ]
    return "\n#\n".join(
        textwrap.fill(paragraph, LINE_WIDTH, initial_indent="# ", subsequent_indent="# ") for paragraph in paragraphs
    )


def _code(candidate: Candidate, prepared: Prepared, target: Target, options: Options) -> str:
    preamble = candidate.preamble
    build = build_function(prepared, options, preamble)  # first, since it adds to the preamble
    imports = target_imports(prepared, target.name, preamble)
    head = f"{preamble.import_lines()}\n\n{imports}"
    return "\n\n\n".join([head, build, candidate.main, *preamble.definitions.values()])
