"""Finding the innermost faulty part, by running the failed check on what each part returns."""

from contextlib import suppress

from ..data.names import says
from ..primitives.probing import probe_inputs, sites_in, traced
from ..primitives.violation import Inapplicable, Untestable
from ..subject import Refused
from ..subject.modules import inside, join, type_name
from ..subject.parts import Visit, view, visits
from .failure import Failure


def locate(failure: Failure) -> str:
    """The part's path in the target."""
    subject, violation = failure.subject, failure.violation
    if violation.part is not None or failure.check.on:
        return join(subject.path, violation.part) if violation.part else subject.path
    if violation.spreads:
        with suppress(Refused):
            return _descend(failure)
    elif violation.must_differ:  # a missing influence is the attention's, if there is but one
        attending = {site.softmax.module for site in sites_in(subject, traced(subject))}
        return attending.pop() if len(attending) == 1 else ""
    return ""


def _descend(failure: Failure) -> str:
    """From the top down, to the module whose output shows the fault while its arguments do not."""
    subject = failure.subject
    probe = probe_inputs(subject, cross=not subject.bare)
    seen = [visit for visit in visits(subject, probe) if visit.path and visit.returned]

    def shows(visit: Visit, argument: int | None = None) -> bool:
        part = view(subject, visit, probe, argument)
        with suppress(Refused, Inapplicable, Untestable):
            found = failure.check.violation(part, failure.case) if part else None
            return bool(found and found.spreads)
        return False

    culprit = ""
    while faulty := next(filter(shows, _called_by(culprit, seen)), None):
        innocent = says("single_operation", type_name(faulty.module)) and not says("position", faulty.path)
        if innocent or any(shows(faulty, index) for index in range(len(faulty.given))):
            break
        culprit = faulty.path
    return culprit


def _called_by(parent: str, seen: list[Visit]) -> list[Visit]:
    """The first call of each module that `parent` calls itself, in order."""
    first: dict[str, Visit] = {}
    for visit in seen:
        if visit.path != parent and inside(visit.path, parent):
            first.setdefault(visit.path, visit)
    return [first[path] for path in first if not any(other != path and inside(path, other) for other in first)]
