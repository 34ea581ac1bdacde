"""Checks times cases: run each check on each case until one fails, then shrink and diagnose the headlines."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..checks import REGISTRY, Check
from ..data.case import Case
from ..data.catalogue import CATALOGUE, select
from ..data.request import Options
from ..data.results import Result, in_any_layer
from ..data.text import first_line
from ..diagnose.causes import explain
from ..diagnose.failure import Failure
from ..diagnose.headline import fold
from ..diagnose.locate import locate
from ..diagnose.minimal import smallest
from ..primitives.cases import cases_for
from ..primitives.graph import Replayed
from ..primitives.violation import Inapplicable, Unearned, Untestable, Violation
from ..subject import Refused, Subject
from ..subject.accelerator import DeviceLost, guarded
from ..subject.code import source
from ..subject.modules import type_name

Progress = Callable[[str | Result], None]  # is told each step as it starts, and each result as it is first known
DEEP_FACTOR = 3  # on the number of cases of a check that limits them


@dataclass
class Outcome:
    """Of one check that did not fail, on all its cases."""

    check: Check
    met: int = 0  # how many of its needs hold
    passed: int = 0
    skipped: str = ""  # the first reason why it did not apply
    unearned: str = ""  # why a case that ran proves nothing
    refused: str = ""  # the target's first exception
    error: str = ""

    @property
    def earned(self) -> bool:
        return bool(self.passed) and not self.check.supplement


class Engine:
    def __init__(self, subject: Subject, options: Options, progress: Progress) -> None:
        self.subject, self.options, self.progress = subject, options, progress
        self.failures: dict[str, Failure] = {}  # by id
        self.lost: DeviceLost | None = None  # what ended the run early
        self.notes: list[str] = []
        self.refusals: dict[str, Case] = {}  # the first case for each of the target's exceptions

    def run(self) -> list[Result]:
        """A result for each check. If the device is lost, the results end with the check that lost it."""
        results: dict[str, Result] = {}
        for id in select(self.options.only):
            with self._on_device():
                results[id] = self._result(id)
            if self.lost:
                self.failures.pop(id, None)
                results[id] = Result(id, "error", reason="Did not finish.")
                break
            failure = self.failures.get(id)
            self.progress(self._described(results[id], failure, failure) if failure else results[id])
        for id, headline in fold(self.failures).items():
            if headline == id and not self.lost:
                self.progress(f"{id}: finding the cause")
                # The failure stands, even if no more can be said about it.
                with self._on_device():
                    try:
                        self._diagnose(id)
                    except Exception as error:
                        self.notes.append(f"The cause of {id} is not known, since {internal_error(error)}.")
            results[id] = self._described(results[id], self.failures[id], self.failures[headline])
        for id in self.failures if not self.lost else ():
            with self._on_device():
                results[id].elsewhere = list(self._other_failures(id))
        _fold_errors(results.values())
        return list(results.values())

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with guarded(self.subject.device):
                yield
        except DeviceLost as error:
            self.lost = error

    def _result(self, id: str) -> Result:
        """Of all the checks of one invariant."""
        self.progress(id)
        profile, invariant = self.subject.profile, CATALOGUE[id]
        if reason := profile.value(f"exempt.{id}") or profile.value(f"exempt.{invariant.area}"):
            return Result(id, "skip", reason=f"declared not to hold: {reason}")
        outcomes = []
        for check in REGISTRY[id]:
            if self.options.effort == "deep" or not check.deep:
                outcomes.append(self._outcome(check))
            if id in self.failures:
                return Result(id, "fail", cases=1 + sum(outcome.passed for outcome in outcomes))
        # A window is a mask too, but needs no mask parameter to work.
        problem = self.subject.problems.get(invariant.area) if id != "mask.window" else None
        return _summed_up(id, outcomes, problem)

    def _outcome(self, check: Check) -> Outcome:
        outcome = Outcome(check)
        try:
            for need in check.needs:
                if not need.holds(self.subject):
                    return replace(outcome, skipped=need.lacking)
                outcome.met += 1
            self._try_cases(check, outcome)
        except Untestable as error:
            outcome.error = str(error)
        except Exception as error:
            outcome.error = internal_error(error)
        return outcome

    def _try_cases(self, check: Check, outcome: Outcome) -> None:
        for part, case in self._trials(check):
            try:
                check(part, case)
                outcome.passed += 1
            except Violation as violation:
                self.failures[check.id] = Failure(check, part, case, violation)
                return
            except Unearned as reason:
                outcome.unearned = str(reason)
            except Inapplicable as reason:
                outcome.skipped = outcome.skipped or str(reason)
            except Refused as error:
                outcome.refused = outcome.refused or str(error)
                self.refusals.setdefault(str(error), case)

    def _trials(self, check: Check) -> Iterator[tuple[Subject, Case]]:
        """The first case runs once for each way: each mask, route or schedule. Later ones take the ways in turn."""
        for part in check.on(self.subject) if check.on else [self.subject]:
            if check.on and in_any_layer(part.path) in self.subject.set_aside:
                continue
            cases, ways = self._cases(check), len(check.ways(part))
            if check.structural:
                cases = [replace(part.probe, option=cases[0].option)]
            if not self.options.case:
                cases[:1] = [replace(cases[0], option=way) for way in range(ways)]
            for case in cases if check.structural else dict.fromkeys(map(part.fit, cases)):
                yield part, replace(case, option=case.option % ways) if check.over else case

    def _cases(self, check: Check) -> list[Case]:
        options = self.options
        if options.case:
            return [Case.parse(options.case)]
        cases = cases_for(self.subject, options.effort, options.seed, CATALOGUE[check.id].long)
        return cases[: check.most * (DEEP_FACTOR if options.effort == "deep" else 1)] if check.most else cases

    def _diagnose(self, id: str) -> None:
        failure = self.failures[id]
        if not (failure.check.structural or self.options.case):
            failure = self.failures[id] = smallest(failure)
        if isinstance(failure.subject.obj, Replayed):
            failure.violation.where = failure.violation.where or failure.subject.obj.end.where
        failure.violation.part = locate(failure)
        if not failure.check.on:
            explain(failure)

    def _other_failures(self, id: str) -> Iterator[Result]:
        """The parts in which a check that goes part by part also fails, found by setting aside each that has.

        Without them, a fault that a baseline knows would hide a new one in a later part.
        """
        failure, set_aside = self.failures[id], self.subject.set_aside
        part = failure.violation.part or failure.subject.path
        try:
            while (failure.check.structural or failure.check.on) and in_any_layer(part):
                set_aside.update(map(in_any_layer, {part, failure.subject.path} - {""}))
                again = Engine(self.subject, self.options, lambda step: None)
                again._outcome(failure.check)
                if id not in again.failures:
                    return
                failure = again.failures[id]
                part = failure.violation.part = locate(failure)
                if not part or in_any_layer(part) in set_aside:
                    return
                yield again._described(Result(id, "fail"), failure, failure)
        finally:
            set_aside.clear()

    def _described(self, result: Result, failure: Failure, headline: Failure) -> Result:
        """A follower is placed where its headline is."""
        subject, part = self.subject, headline.violation.part or ""
        module = subject.modules.get(part, subject.obj)
        called = module if part else getattr(module, subject.convention.method, module)
        file, line = headline.violation.where or source(called)
        with suppress(ValueError):
            file = Path(file).relative_to(Path.cwd()).as_posix()
        case = failure.case
        if failure.check.structural:  # it always runs at the probe's sizes, so a replay needs no more than the way
            case = Case(case.batch, case.length, option=case.option)
        return replace(
            result,
            part=part,
            reason=failure.violation.seen,
            cause=failure.violation.cause,
            part_type=type_name(module),
            file=file,
            line=line,
            case=str(case),
            picture=failure.violation.picture,
            follows="" if headline is failure else headline.check.id,
        )


def _fold_errors(results: Iterable[Result]) -> None:
    """Checks that could not be run for one reason get one headline."""
    first: dict[str, str] = {}
    for result in results:
        if result.status == "error" and first.setdefault(result.reason, result.id) != result.id:
            result.follows = first[result.reason]


def _summed_up(id: str, outcomes: list[Outcome], problem: str | None) -> Result:
    """An error outranks a pass, and a pass a skip."""
    cases = sum(outcome.passed for outcome in outcomes)
    if error := problem or next(_errors(outcomes, CATALOGUE[id].refusable), None):
        return Result(id, "error", reason=error, cases=cases)
    if any(outcome.earned for outcome in outcomes):
        return Result(id, "pass", cases=cases)
    if unearned := next((outcome.unearned for outcome in outcomes if outcome.unearned), None):
        return Result(id, "skip", reason=unearned, unearned=True)
    if refused := next((outcome.refused for outcome in outcomes if outcome.refused), None):
        return Result(id, "skip", reason=f"the target refuses these inputs: {refused}")
    nearest = max((outcome for outcome in outcomes if outcome.skipped), key=lambda outcome: outcome.met, default=None)
    return Result(id, "skip", reason=nearest.skipped if nearest else "it does not apply")


def _errors(outcomes: list[Outcome], refusable: bool) -> Iterator[str]:
    """A check whose every case raised is an error, unless the invariant's pass is earned without it.

    The checks of an id are registered with the plain one first. The later ones go into corners, such as 16 bits, which
    a target may refuse once an earlier one has passed. A recorded call may be refused if any other check passes.
    """
    earned = [outcome.earned for outcome in outcomes]
    for index, outcome in enumerate(outcomes):
        if outcome.error:
            yield outcome.error
        elif outcome.refused and not (outcome.passed or refusable):
            if outcome.check.structural and not any(earned):
                yield f"the target raised while its operations were recorded: {outcome.refused}"
            elif not outcome.check.structural and not any(earned[:index]):
                yield f"the target raised on every case: {outcome.refused}"


def internal_error(error: Exception) -> str:
    """For an exception that is not the target's. It costs the verdict, and never counts as a pass."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"spec-transformer could not analyse this code ({type(error).__name__}: {first_line(error)}, "
        f"at {Path(frame.filename).name}:{frame.lineno}). Please report it; --only runs the other checks alone"
    )
