"""Checks times cases: run each check on each case until one fails, then shrink and diagnose the headlines."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..checks import REGISTRY, Check
from ..data.case import Case
from ..data.catalogue import CATALOGUE, select
from ..data.request import Options
from ..data.results import Result
from ..diagnose.causes import explain
from ..diagnose.headline import fold
from ..diagnose.locate import locate
from ..primitives.cases import cases_for, shrink
from ..primitives.trace import Replayed
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Port, Refused, Subject
from ..subject.modules import source, type_name

# The checks whose faults can wait for lengths in the thousands. The others would only take longer there.
LONG = ("causal.no-leak", "cache.matches-full", "position.sinusoid", "position.relative", "numerics.precision")
REFUSABLE = ("mask.combines", "mask.empty-row")  # to refuse two options together, or an empty row, is a limit


@dataclass
class Tally:
    passed: int = 0
    reasons: list[tuple[int, str]] = field(
        default_factory=lambda: [(-1, "it does not apply")]
    )  # how far it got, and why
    unrecorded: str = ""
    errors: list[str] = field(default_factory=list)


@dataclass
class Failure:
    check: Check
    subject: Subject  # the target, or the part that the check ran on
    case: Case
    violation: Violation


class Engine:
    def __init__(self, subject: Subject, options: Options, progress: Callable[[str], None]) -> None:
        self.subject, self.options, self.progress = subject, options, progress
        self.failures: dict[str, Failure] = {}
        self.refusals: dict[str, Case] = {}

    def run(self) -> list[Result]:
        results = {id: self._result(id) for id in select(self.options.only)}
        for id, headline in fold({id: failure.violation for id, failure in self.failures.items()}).items():
            if not headline:
                self.progress(f"{id}: finding the cause")
                with suppress(Exception):  # the failure stands, even if no more can be said about it
                    self.failures[id] = self._diagnosed(self.failures[id])
            results[id] = self._failed(results[id], self.failures[id], headline and self.failures[headline])
        return list(results.values())

    def _result(self, id: str) -> Result:
        self.progress(id)
        profile, area = self.subject.profile, CATALOGUE[id].area
        if reason := profile.value(f"exempt.{id}") or profile.value(f"exempt.{area}"):
            return Result(id, "skip", reason=f"declared not to hold: {reason}")
        tally = Tally()
        if area in self.subject.problems and id != "mask.window":
            tally.errors.append(self.subject.problems[area])
        for check in REGISTRY[id]:
            if self.options.effort == "deep" or self.options.case or not check.deep:
                try:
                    self._run(check, tally)
                except Untestable as error:
                    tally.errors.append(str(error))
                except Exception as error:
                    tally.errors.append(internal_error(error))
            if id in self.failures:
                return Result(id, "fail", cases=tally.passed + 1)
        if tally.unrecorded and not tally.passed:
            tally.errors.append(f"the target raised while its operations were recorded: {tally.unrecorded}")
        if tally.errors:
            return Result(id, "error", reason=tally.errors[0], cases=tally.passed)
        if tally.passed:
            return Result(id, "pass", cases=tally.passed)
        return Result(id, "skip", reason=max(tally.reasons, key=lambda entry: entry[0])[1])

    def _run(self, check: Check, tally: Tally) -> None:
        if lacking := next((need for need in check.needs if not need.holds(self.subject)), None):
            tally.reasons += [(check.needs.index(lacking), lacking.lacking)] * bool(lacking.lacking)
            return
        refused = ""
        for part, case in self._trials(check):
            try:
                check(part, case)
                tally.passed += 1
            except Violation as violation:
                violation.vague |= CATALOGUE[check.id].area == "causal" and isinstance(check.way(part, case), Port)
                self.failures[check.id] = Failure(check, part, case, violation)
                return
            except Inapplicable as reason:
                tally.reasons.append((len(check.needs), str(reason)))
            except Refused as error:
                refused = refused or str(error)
                self.refusals.setdefault(str(error), case)
        if refused and not tally.passed and check.id in REFUSABLE:
            tally.reasons.append((len(check.needs) + 1, f"the target refuses these inputs: {refused}"))
        elif refused and check.structural:  # the recorded path may refuse what the plain one takes
            tally.unrecorded = refused
        elif refused and not tally.passed:
            raise Untestable(f"the target raised on every case: {refused}")

    def _trials(self, check: Check) -> Iterator[tuple[Subject, Case]]:
        """Every way on the first case, and then one way a case, in turn."""
        effort, given = self.options.effort, self.options.case
        drawn = [Case.parse(given)] if given else cases_for(self.subject, effort, self.options.seed, check.id in LONG)
        for part in check.on(self.subject) if check.on else [self.subject]:
            chosen = drawn[: check.most and check.most * (3 if effort == "deep" else 1)]
            if check.structural:
                chosen = [replace(part.probe, option=drawn[0].option)]
            ways = len(check.over(part)) if check.over else 1
            if not self.options.case:
                chosen = [*(replace(chosen[0], option=way) for way in range(ways)), *chosen[1:]]
            fitted = chosen if check.structural else dict.fromkeys(part.fit(case) for case in chosen)
            yield from ((part, replace(case, option=case.option % ways) if check.over else case) for case in fitted)

    def _diagnosed(self, failure: Failure) -> Failure:
        check, subject = failure.check, failure.subject
        found = {failure.case: failure.violation}

        def fails(case: Case) -> bool:
            with suppress(Refused, Inapplicable, Untestable):
                violation = check.violation(subject, case)
                if violation and _same_fault(violation, failure.violation):
                    found[case] = violation
            return case in found

        case = failure.case if check.structural or self.options.case else shrink(failure.case, subject.fit, fails)
        violation = found[case]
        if isinstance(subject.obj, Replayed):
            violation.where = violation.where or subject.obj.end.where
        violation.part = locate(check, subject, case, violation)
        if not check.on:
            explain(check, subject, case, violation)
        return Failure(check, subject, case, violation)

    def _failed(self, result: Result, failure: Failure, headline: "Failure | str") -> Result:
        """A follower is placed where its headline is."""
        violation = failure.violation
        placed = headline.violation if isinstance(headline, Failure) else violation
        part = placed.part or ""
        module = self.subject.modules.get(part, self.subject.obj)
        file, line = placed.where or source(
            getattr(module, self.subject.convention.method, module) if not part else module
        )
        with suppress(ValueError):
            file = Path(file).relative_to(Path.cwd()).as_posix()
        return replace(
            result,
            part=part,
            reason=violation.seen,
            cause=violation.cause,
            part_type=type_name(module),
            file=file,
            line=line,
            case=str(failure.case),
            picture=violation.picture,
            follows=headline.check.id if isinstance(headline, Failure) else "",
        )


def _same_fault(smaller: Violation, first: Violation) -> bool:
    """Shrinking must not drift to another symptom, or to sizes at which the cause can no longer be told."""
    return smaller.must_differ == first.must_differ and first.cause in ("", smaller.cause)


def internal_error(error: Exception) -> str:
    """For an exception that is not the target's. It costs the verdict, and never counts as a pass."""
    frame, message = traceback.extract_tb(error.__traceback__)[-1], str(error).partition("\n")[0][:200]
    return (
        f"spec-transformer could not analyse this code ({type(error).__name__}: {message}, "
        f"at {Path(frame.filename).name}:{frame.lineno}). Please report it; --only runs the other checks alone"
    )
