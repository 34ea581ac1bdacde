"""One aspect of a pair, tried on its cases until the two diverge."""

from dataclasses import replace

from ..data.case import Case
from ..data.comparison import SIDES
from ..data.request import Options
from ..data.results import Result
from ..primitives.cases import cases_for, shrink
from ..primitives.violation import Inapplicable, Violation
from ..subject import Refused
from .aspects import ASPECTS
from .divergence import Divergence
from .pair import Pair

MOST_REFUSALS_NOTED = 2


class Trials:
    """Call `first_failure`, and then `explain` its case, or if there is none take the `result`."""

    def __init__(self, name: str, pair: Pair, options: Options) -> None:
        self.name = name
        self.aspect = ASPECTS[name]
        self.pair = pair
        self.options = options
        self.ways = self.aspect.ways(pair)
        self._passed: list[Case] = []
        self._violations: dict[Case, Violation] = {}
        self._inapplicable: list[str] = []
        self._refusals: dict[str, Case] = {}  # each message, with the first case that raised it

    def first_failure(self) -> Case | None:
        for case in self._cases():
            try:
                if self._fails(case):
                    return case
                self._passed.append(case)
            except Inapplicable as reason:
                self._inapplicable.append(str(reason))
            except Refused as error:
                self._refusals.setdefault(str(error), case)
        return None

    def explain(self, case: Case) -> tuple[Result, Divergence]:
        """The failure on its smallest case. It is located on the case as found, where more of each target shows."""
        smallest = case if self.options.case else shrink(case, self.pair.fit, self._still_fails)
        violation = self._violations[case]
        divergence = self.aspect.locate(self.pair, case, self.ways[case.option], violation)
        result = Result(
            self.name,
            "fail",
            reason=self._violations[smallest].seen,
            cause=divergence.cause or violation.cause,
            cases=len(self._passed) + 1,
            case=str(smallest),
        )
        return result, divergence

    def result(self) -> Result:
        """The outcome where no case failed. A pass gives as its reason what was tried beside a plain call."""
        for label, subject in zip(SIDES, self.pair.subjects, strict=True):
            if problem := subject.problems.get(self.aspect.area):
                return Result(self.name, "error", reason=f"{label}: {problem}", cases=len(self._passed))
        if self._passed:
            tried = [self.ways[case.option] for case in self._passed]
            features = dict.fromkeys(words for way in tried for words in way.features(brief=True))
            return Result(self.name, "pass", reason=", ".join(features), cases=len(self._passed))
        if self._refusals:
            return Result(self.name, "error", reason="A target raised on every case.")
        return Result(self.name, "skip", reason=self._inapplicable[0])

    def notes(self) -> list[str]:
        notes = []
        for error, case in list(self._refusals.items())[:MOST_REFUSALS_NOTED]:
            when = self.ways[case.option].before(f"on the case {case}")
            notes.append(f"Not compared {self.name}, {when}: a target raised {error}")
        return notes

    def _cases(self) -> list[Case]:
        """A case's option is the index of its way."""
        cases = [Case.parse(self.options.case)] if self.options.case else self._drawn_cases()
        fitted = (replace(self.pair.fit(case), option=case.option % len(self.ways)) for case in cases)
        return list(dict.fromkeys(fitted))

    def _drawn_cases(self) -> list[Case]:
        """Every way on the first case, then one way a case in turn, and last the longest case in the plainest way."""
        effort, seed = self.options.effort, self.options.seed
        drawn = max((cases_for(subject, effort, seed) for subject in self.pair.subjects), key=len)
        first, *rest = drawn if effort == "deep" else drawn[: self.aspect.most_cases]
        every_way = [replace(first, option=index) for index in range(len(self.ways))]
        longest = max(rest, key=lambda case: case.length)
        return [*every_way, *rest, replace(longest, option=0)]

    def _fails(self, case: Case) -> bool:
        try:
            self.aspect.test(self.pair, case, self.ways[case.option])
        except Violation as violation:
            self._violations[case] = violation
            return True
        return False

    def _still_fails(self, case: Case) -> bool:
        try:
            return self._fails(case)
        except (Refused, Inapplicable):
            return False
