"""call.no-crash: an `assert` or a `raise` states a limit, and an IndexError or a shape error does not."""

from dataclasses import replace

from ..data.case import Case
from ..primitives.probing import added_tokens, predicts_tokens
from ..primitives.violation import Violation, require
from ..subject import Refused, Subject
from ..subject.code import raising_line
from ..subject.routes import always_causal
from .registry import Need, check

LONGEST = 1024  # a stated length beyond this is tried at this one, since attention's cost is quadratic

OWN_SIZES = Need(lambda subject: not subject.headed, "its sizes are all the caller's")


@check("call.no-crash", OWN_SIZES, structural=True)
def runs_at_its_sizes(subject: Subject, case: Case) -> None:
    tried = 0
    if "batch" not in subject.fixed:
        for batch in range(1, min(subject.facts.get("batch", 2), 2) + 1):
            tried += _expect_no_crash(subject, replace(case, batch=batch), f"With a batch of {batch}")

    alone = replace(case, batch=subject.fixed.get("batch", 1))
    if longest := _longest_stated(subject):
        when = f"It states a length of {subject.facts['length']}, and at length {longest}"
        tried += _expect_no_crash(subject, replace(alone, length=longest), when)

    lengths = subject.lengths
    if lengths.least > 1 and lengths.step == 1 and always_causal(subject) and predicts_tokens(subject):
        when = f"A language model must take a short prompt, and at length {lengths.least - 1}"
        tried += _expect_no_crash(subject, replace(alone, length=lengths.least - 1), when)
    require(tried, "it takes one size only")


def _longest_stated(subject: Subject) -> int | None:
    """The longest input within the length that it states, less the positions that it takes for itself.

    A class token takes one, and so does each row of a position table up to its padding row.
    """
    stated = subject.facts.get("length")
    if type(stated) is not int or subject.lengths.fixed or stated <= subject.probe.length:
        return None
    reserved = []
    for module in subject.modules.values():
        padding_row = getattr(module, "padding_idx", None)
        if padding_row is not None and any(len(table) == stated for table in module.parameters(recurse=False)):
            reserved.append(padding_row + 1)
    longest = min(stated - sum(added_tokens(subject)) - max(reserved, default=0), LONGEST)
    return longest - longest % subject.lengths.step


def _expect_no_crash(subject: Subject, case: Case, when: str) -> bool:
    """Returns whether it ran."""
    try:
        subject.fresh().run(subject.draw(case))
    except Refused as error:
        if not error.crash:
            return False
        cause = "If that size is not meant to work, an assert or a ValueError should say so."
        raise Violation(
            f"{when} it raises {error}.", cause, "", raising_line(error.__cause__ or error), context=error
        ) from error
    return True
