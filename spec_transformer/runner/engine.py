"""Checks times cases: run each check on each case until one fails, then shrink and diagnose the headlines."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..checks import REGISTRY, Check
from ..data.case import Case
from ..data.catalogue import CATALOGUE, select
from ..data.request import Options
from ..data.results import Result
from ..diagnose.causes import explain
from ..diagnose.headline import fold
from ..diagnose.locate import locate
from ..primitives.cases import cases, shrink
from ..primitives.trace import Replayed
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Port, Refused, Subject
from ..subject.modules import source, type_name


@dataclass
class Failure:
    check: Check
    subject: Subject  # the target, or the part that the check ran on
    case: Case
    violation: Violation


class Engine:
    def __init__(self, subject: Subject, options: Options, progress: Callable[[str], None]) -> None:
        self.subject, self.options, self.progress = subject, options, progress
        cheap = subject.kind in ("attention-function", "position")
        self.cases = [Case.parse(options.case)] if options.case else cases(options.effort, options.seed, cheap)
        self.failures: dict[str, Failure] = {}
        self.refusals: dict[str, Case] = {}

    def run(self) -> list[Result]:
        results = {id: self._result(id) for id in select(self.options.only)}
        for id, headline in fold({id: failure.violation for id, failure in self.failures.items()}).items():
            if not headline:
                self.progress(f"{id}: finding the cause")
                self.failures[id] = self._diagnosed(self.failures[id])
            results[id] = self._failed(results[id], self.failures[id], headline and self.failures[headline])
        return list(results.values())

    def _result(self, id: str) -> Result:
        self.progress(id)
        subject, area = self.subject, CATALOGUE[id].area
        if reason := subject.profile.value(f"exempt.{id}") or subject.profile.value(f"exempt.{area}"):
            return Result(id, "skip", reason=f"declared not to hold: {reason}")
        passed, reasons, errors = 0, [], []
        for check in (
            check for check in REGISTRY[id] if self.options.effort == "deep" or self.options.case or not check.deep
        ):
            if lacking := next((need for need in check.needs if not need.holds(subject)), None):
                reasons.append((check.needs.index(lacking), lacking.lacking))
                continue
            ran, refused = 0, []
            for part, case in self._trials(check):
                try:
                    check(part, case)
                    ran += 1
                except Violation as violation:
                    violation.vague |= CATALOGUE[id].area == "causal" and isinstance(check.way(part, case), Port)
                    self.failures[id] = Failure(check, part, case, violation)
                    return Result(id, "fail", cases=passed + ran + 1)
                except Inapplicable as reason:
                    reasons.append((len(check.needs), str(reason)))
                except Untestable as error:
                    errors.append(str(error))
                except Refused as error:
                    refused.append(str(error))
                    self.refusals.setdefault(str(error), case)
            passed += ran
            if refused and not ran and check is REGISTRY[id][0] and not _a_combination(id):
                errors.append(f"the target raised on every case: {refused[0]}")
            elif refused:
                reasons.append((9, f"the target refuses these inputs: {refused[0]}"))
        if problem := subject.problems.get(area) and id != "mask.window" and subject.problems[area]:
            errors.append(problem)
        if errors:
            return Result(id, "error", reason=errors[0], cases=passed)
        if passed:
            return Result(id, "pass", cases=passed)
        return Result(
            id,
            "skip",
            reason=max(
                (entry for entry in reasons if entry[1]), key=lambda entry: entry[0], default=(0, "it does not apply")
            )[1],
        )

    def _trials(self, check: Check) -> Iterator[tuple[Subject, Case]]:
        """Every way on the first case, and then one way a case, in turn."""
        for part in check.on(self.subject) if check.on else [self.subject]:
            chosen = self.cases if self.options.effort == "deep" else self.cases[: check.most]
            if check.structural:
                chosen = [replace(part.probe, option=self.cases[0].option)]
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


def _a_combination(id: str) -> bool:
    """A target may refuse two options together, or a row with nothing in it. That is a limit, and no missing verdict."""
    return id in ("mask.combines", "mask.empty-row")
