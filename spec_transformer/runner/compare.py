"""A comparison from two targets' names to its report, in this process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..comparison import ways
from ..comparison.building import build_alike
from ..comparison.compiled import uncompiled
from ..comparison.matching import MAP
from ..comparison.pair import Pair, pair_up
from ..comparison.trials import Trials
from ..data.comparison import ASPECTS, SIDES, Comparison, Match
from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..data.results import Result, TargetReport
from ..data.text import capitalised
from ..discover.load import diverting_writes_of_calls
from ..discover.prepare import Prepared, prepare
from ..discover.sizes import Sizes
from ..subject import Refused, Subject
from ..subject.accelerator import DeviceLost, guarded
from ..subject.code import source
from ..subject.modules import type_name, walk, weights
from .ambient import leaving_no_trace
from .naming import portable
from .serve import emit


def compare_targets(
    targets: Sequence[Target], options: Options, mapping: Mapping[str, str], live: Sequence[object] = (None, None)
) -> Comparison:
    """`options.only` names aspects. In a worker, each step is reported to the parent."""

    def build(side: int, options: Options, sizes: Sizes | None) -> Prepared:
        return _prepare(SIDES[side], targets[side], live[side], options, sizes)

    start = time.perf_counter()
    report = Comparison([TargetReport(target.name) for target in targets])
    with leaving_no_trace(), uncompiled():
        try:
            a, b = build_alike(build, options)
            for target, prepared in zip(report.targets, (a, b), strict=True):
                target.kind = prepared.subject.kind
                target.profile = prepared.subject.profile
                target.built = prepared.built.text
            emit("matching the weights")
            with guarded(a.subject.device), diverting_writes_of_calls():
                _judge(report, pair_up(a.subject, b.subject, mapping, _giver(a, b, options)), options)
        except DeviceLost as error:
            report.error = capitalised(str(error))
        except NoVerdict as error:
            report.error = str(error)
        except Refused as error:
            report.error = f"A target ran once, and then raised {error}. Does it keep state between calls?"
    report.seconds = time.perf_counter() - start
    return report


def _giver(a: Prepared, b: Prepared, options: Options) -> int | None:
    """The side whose weights the other gets. With --pretrained, only a class is given any."""
    if not options.pretrained or b.built.from_class or not weights(b.subject.obj):
        return 0
    return 1 if a.built.from_class else None


def _prepare(label: str, target: Target, live: object, options: Options, sizes: Sizes | None) -> Prepared:
    """Discover one side. An error says which, and advises that side's own option."""
    emit(f"discovery of {label}")
    try:
        prepared = prepare(target, replace(options, only=()), live, sizes)  # here, `only` names aspects
    except NoVerdict as error:
        message = str(error).replace("--arg ", f"--arg-{label.lower()} ")
        raise NoVerdict(f"{label}: {message}") from error
    if any(vars(module).get("_compiled_call_impl") for module in walk(prepared.built.obj).values()):
        raise NoVerdict(f"{label} was compiled in place, which a copy forgets. Pass torch.compile(module).")
    return prepared


def _judge(report: Comparison, pair: Pair, options: Options) -> None:
    report.weights = [Match(str(link.a), str(link.b), link.by) for link in pair.matching.links]
    report.notes += [*pair.notes(), *ways.notes(pair)]
    for aspect in options.only or ASPECTS:
        if report.divergence:
            report.results.append(Result(aspect, "skip", reason="they have diverged already"))
        else:
            _judge_aspect(report, aspect, pair, options)


def _judge_aspect(report: Comparison, aspect: str, pair: Pair, options: Options) -> None:
    emit(aspect)
    trials = Trials(aspect, pair, options)
    failing = trials.first_failure()
    report.notes += trials.notes()
    if failing is None:
        report.results.append(trials.result())
        return
    if aspect == "forward" and pair.matching.doubts and pair.giver is not None:
        raise NoVerdict(
            f"The outputs differ, but the weights are ambiguous: nothing tells {pair.matching.doubts[0]} apart, so "
            f"they were paired in the order of their use. Pair them with {MAP}."
        )
    emit(f"{aspect}: finding the cause")
    result, divergence = trials.explain(failing)
    a, b = pair.subjects
    report.results.append(_placed(result, a, divergence.part_a))
    report.counterpart = _placed(result, b, divergence.part_b)


def _placed(result: Result, subject: Subject, part: str) -> Result:
    module = subject.modules.get(part, subject.obj)
    file, line = source(module)
    return replace(result, part=part, part_type=type_name(module), file=portable(file) if file else "", line=line)
