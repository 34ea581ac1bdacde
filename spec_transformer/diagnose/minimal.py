"""The smallest case that shows a failure."""

from contextlib import suppress
from dataclasses import replace

from ..data.case import Case
from ..primitives.cases import shrink
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Refused
from .failure import Failure


def smallest(failure: Failure) -> Failure:
    found = {failure.case: failure.violation}

    def fails(case: Case) -> bool:
        with suppress(Refused, Inapplicable, Untestable):
            violation = failure.check.violation(failure.subject, case)
            if violation and _same_fault(violation, failure.violation):
                found[case] = violation
        return case in found

    case = shrink(failure.case, failure.subject.fit, fails)
    return replace(failure, case=case, violation=found[case])


def _same_fault(smaller: Violation, first: Violation) -> bool:
    """Shrinking must not drift to another symptom, or to sizes at which the cause can no longer be told."""
    return smaller.must_differ == first.must_differ and first.cause in ("", smaller.cause)
