"""A comparison from two targets' names to its report, in this process."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..comparison import ways
from ..comparison.aspects import ASPECTS, Aspect
from ..comparison.compiled import uncompiled
from ..comparison.matching import ASK
from ..comparison.pair import Pair, pair_up
from ..comparison.sizes import sizes_of
from ..data.case import Case
from ..data.comparison import SIDES, Comparison, Match
from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..data.results import Result, TargetReport
from ..discover.prepare import Prepared, prepare
from ..discover.sizes import Sizes
from ..primitives.cases import cases_for, shrink
from ..primitives.violation import Inapplicable, Violation
from ..subject import Refused, Subject
from ..subject.modules import source, type_name, walk
from .naming import portable
from .serve import emit
from .target import leaving_no_trace


def compare_targets(
    targets: Sequence[Target], options: Options, mapping: Mapping[str, str], live: Sequence[object] = (None, None)
) -> Comparison:
    """`options.only` names aspects. In a worker, each step is reported to the parent."""
    start = time.perf_counter()
    report = Comparison([TargetReport(target.name) for target in targets])
    with leaving_no_trace(), uncompiled():
        try:
            both = _built_alike(lambda side, *how: _prepare(side, targets[side], live[side], *how), options)
            for target, prepared in zip(report.targets, both, strict=True):
                target.kind, target.profile = prepared.subject.kind, prepared.subject.profile
                target.built = prepared.built.text
            emit("matching the weights")
            _judge(report, pair_up(both[0].subject, both[1].subject, mapping), options)
        except NoVerdict as error:
            report.error = str(error)
        except Refused as error:
            report.error = f"A target ran once, and then raised {error}. Does it keep state between calls?"
    report.seconds = time.perf_counter() - start
    return report


def _prepare(side: int, target: Target, live: object, options: Options, sizes: Sizes | None = None) -> Prepared:
    emit(f"discovery of {SIDES[side]}")
    try:
        prepared = prepare(target, options, live, sizes)
    except NoVerdict as error:
        raise NoVerdict(f"{SIDES[side]}: {error}".replace("--arg ", f"--arg-{SIDES[side].lower()} ")) from error
    if any(vars(module).get("_compiled_call_impl") for module in walk(prepared.built.obj).values()):
        raise NoVerdict(f"{SIDES[side]} was compiled in place, which a copy forgets. Pass torch.compile(module).")
    return prepared


def _built_alike(make: Callable[..., Prepared], options: Options) -> list[Prepared]:
    """Both in the narrower dtype, on the device that either needs, and at one size if either can be built again."""
    both = [make(side, options) for side in (0, 1)]
    dtype = min((each.subject.dtype for each in both), key=lambda dtype: dtype.itemsize)
    device = max((each.subject.device for each in both), key=lambda device: device.type != "cpu")
    options = replace(options, dtype=str(dtype).removeprefix("torch."), device=str(device))
    for side, each in enumerate(both):
        if (each.subject.dtype, each.subject.device) != (dtype, device):
            both[side] = make(side, options)
    sizes = [sizes_of(each.subject) for each in both]
    for side in (1, 0):
        if _unlike(*sizes):
            with suppress(NoVerdict, Refused):
                rebuilt = make(side, options, Sizes(**{**sizes[side], **sizes[1 - side]}))
                if _unlike(new := sizes_of(rebuilt.subject), sizes[1 - side]) < _unlike(*sizes):
                    both[side], sizes[side] = rebuilt, new
    return both


def _unlike(one: Mapping[str, int], other: Mapping[str, int]) -> int:
    return sum(one[name] != other[name] for name in one.keys() & other.keys())


def _judge(report: Comparison, pair: Pair, options: Options) -> None:
    report.weights = [Match(str(link.a), str(link.b), link.by) for link in pair.matching.links]
    report.notes += [*pair.notes(), *ways.notes(pair)]
    for id in options.only or ASPECTS:
        emit(id)
        if report.divergence:
            report.results.append(Result(id, "skip", reason="they have diverged already"))
        else:
            report.results.append(_run(report, id, pair, options))
    if report.divergence and report.divergence.id == "forward" and pair.matching.doubts:
        report.results, report.counterpart = [], None
        raise NoVerdict(
            f"The outputs differ, but the weights are ambiguous: nothing tells {pair.matching.doubts[0]} apart, so "
            f"they were paired in the order of their use. {ASK}."
        )


def _trials(aspect: Aspect, pair: Pair, options: Options) -> list[Case]:
    """Every way on the first case, and then one way a case, in turn."""
    count = len(aspect.ways(pair))
    if options.case:
        chosen = [Case.parse(options.case)]
    else:
        drawn = max((cases_for(subject, options.effort, options.seed) for subject in pair.subjects), key=len)
        first, *rest = drawn[: None if options.effort == "deep" else aspect.most]
        longest = [replace(max(rest, key=lambda case: case.length), option=0)]
        chosen = [*(replace(first, option=way) for way in range(count)), *rest, *longest]
    return list(dict.fromkeys(replace(pair.fit(case), option=case.option % count) for case in chosen))


def _run(report: Comparison, id: str, pair: Pair, options: Options) -> Result:
    aspect = ASPECTS[id]
    every_way, passed, reasons = aspect.ways(pair), 0, []
    found: dict[Case, Violation] = {}
    refusals: dict[str, str] = {}

    def fails(case: Case) -> bool:
        try:
            aspect.test(pair, case, every_way[case.option])
        except Violation as violation:
            found[case] = violation
        return case in found

    def still_fails(case: Case) -> bool:
        with suppress(Refused, Inapplicable):
            return fails(case)
        return False

    for case in _trials(aspect, pair, options):
        try:
            if fails(case):
                break
            passed += 1
        except Inapplicable as reason:
            reasons.append(str(reason))
        except Refused as error:
            refusals.setdefault(str(error), f"{every_way[case.option]}on the case {case}")
    report.notes += [f"Not compared {id}, {when}: a target raised {error}" for error, when in refusals.items()][:2]
    if not found:
        for side, subject in zip(SIDES, pair.subjects, strict=True):
            if problem := subject.problems.get(aspect.area):
                return Result(id, "error", reason=f"{side}: {problem}", cases=passed)
        if passed:
            return Result(id, "pass", cases=passed)
        return (
            Result(id, "error", reason="A target raised on every case.")
            if refusals
            else Result(id, "skip", reason=reasons[0])
        )
    emit(f"{id}: finding the cause")
    way, smallest = every_way[case.option], case if options.case else shrink(case, pair.fit, still_fails)
    violation = found[smallest]
    parts = aspect.locate(pair, case, way, found[case])
    result = Result(id, "fail", reason=violation.seen, cause=found[case].cause, cases=passed + 1, case=str(smallest))
    report.counterpart = _placed(result, pair.subjects[1], parts[1])
    return _placed(result, pair.subjects[0], parts[0])


def _placed(result: Result, subject: Subject, part: str) -> Result:
    module = subject.modules.get(part, subject.obj)
    file, line = source(module)
    return replace(result, part=part, part_type=type_name(module), file=file and portable(file), line=line)
