"""Finding the innermost faulty part, by running the failed check on what each part returns."""

from contextlib import suppress

from ..checks import Check
from ..data.case import Case
from ..data.names import says
from ..primitives.probing import sites_in, traced
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Refused, Subject
from ..subject.modules import inside, join, type_name
from ..subject.parts import Visit, view, visits

_PLUMBING = ("Linear", "Dropout", "Embedding", "Identity", "Conv1D", "NonDynamicallyQuantizableLinear")


def locate(check: Check, subject: Subject, case: Case, violation: Violation) -> str:
    if violation.part is not None or check.on:
        return join(subject.path, violation.part).rstrip(".") if violation.part else subject.path
    if not violation.spreads:
        attending = {site.softmax.module for site in sites_in(subject, traced(subject))}
        return attending.pop() if len(attending) == 1 and violation.must_differ else ""
    try:
        probe = subject.draw(subject.probe, cross=subject.memory is not None and not subject.bare)
        seen = [visit for visit in visits(subject, probe) if visit.path and visit.returned]
    except Refused:
        return ""

    def shows(visit: Visit, given: int | None = None) -> bool:
        part = view(subject, visit, probe, given)
        with suppress(Refused, Inapplicable, Untestable):
            found = check.violation(part, case) if part else None
            return bool(found and found.spreads)
        return False

    culprit = ""
    while True:
        candidates = _children(seen, culprit)
        faulty = next((visit for visit in candidates if shows(visit)), None)
        if faulty is None or any(shows(faulty, index) for index in range(len(faulty.given))):
            return culprit
        if type_name(faulty.module) in _PLUMBING and not says("position", faulty.path):
            return culprit
        culprit = faulty.path


def _children(seen: list[Visit], parent: str) -> list[Visit]:
    """The first call of each module that `parent` calls itself, in order."""
    first = {visit.path: visit for visit in reversed(seen) if visit.path != parent and inside(visit.path, parent)}
    outermost = [path for path in first if not any(other != path and inside(path, other) for other in first)]
    return sorted(
        (first[path] for path in outermost), key=lambda visit: next(i for i, other in enumerate(seen) if other is visit)
    )
