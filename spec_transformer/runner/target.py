"""One target from its name to its report, in this process."""

import os
import random
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy
import torch

from ..data.catalogue import select
from ..data.errors import NoVerdict
from ..data.names import role, words
from ..data.request import Options, Target
from ..data.results import AttentionMap, Result, TargetReport
from ..discover import load
from ..discover.prepare import Misshaping, Prepared, prepare
from ..discover.survey import transformer_names
from ..primitives.probing import sites_in, traced
from ..reproduce import standalone_script
from ..subject import Refused, Subject
from .engine import Engine, internal_error

Progress = Callable[[str], None]
COSTLY = ("grad", "numerics.precision")
MOST_MAPS, MOST_HEADS = 6, 8


def check_target(
    target: Target, options: Options, progress: Progress | None = None, live: object = None
) -> Iterator[TargetReport]:
    """One report, or for a bare file one for each piece of Transformer code in it."""
    names = [target.name]
    if live is None and not target.name.startswith("hf:") and load.split(target.name)[1] is None:
        try:
            with leaving_no_trace():
                names = [f"{target.name}:{name}" for name in transformer_names(load.import_source(target.name))]
            if not names:
                raise NoVerdict(f"no Transformer code was found in {target.name}. Name it, as in {target.name}:Name.")
        except NoVerdict as error:
            yield TargetReport(target.name, error=str(error))
            return
    for name in names:
        start = time.perf_counter()
        with leaving_no_trace():
            hub_weights = options.pretrained and live is None and name.startswith("hf:")
            run = _report_on_real_weights if hub_weights else _report
            report = run(replace(target, name=name), options, progress or (lambda step: None), live)
        for result in report.results if options.scripts else []:
            if result.status == "fail" and not (result.follows or result.script):
                report.notes.append(f"No standalone script could be made for {result.id}. Use its replay command.")
        yield replace(report, seconds=time.perf_counter() - start)


def _report_on_real_weights(target: Target, options: Options, progress: Progress, live: object) -> TargetReport:
    """Gradients and float64 would take several times the weights' memory, so those checks get the small build."""
    ids = select(options.only)
    costly = tuple(id for id in select(COSTLY) if id in ids)
    if not costly or len(costly) == len(ids):
        return _report(target, options, progress, live)
    report = _report(target, replace(options, only=tuple(id for id in ids if id not in costly)), progress, live)
    small = report if report.error else _report(target, replace(options, only=costly, pretrained=False), progress, live)
    results = sorted([*report.results, *small.results], key=lambda result: ids.index(result.id))
    notes = [
        *report.notes,
        f"{', '.join(costly)} ran on the small build. Name them alone with --only to use the real weights.",
    ]
    return report if report.error else replace(report, results=results, notes=notes, error=small.error)


def _report(target: Target, options: Options, progress: Progress, live: object) -> TargetReport:
    progress("discovery")
    try:
        prepared = prepare(target, options, live)
    except Misshaping as error:
        return TargetReport(
            target.name, error.kind, results=[Result("residual.shape", "fail", reason=str(error), cases=1)]
        )
    except NoVerdict as error:
        return TargetReport(target.name, error=str(error))
    except Refused as error:
        return TargetReport(
            target.name, error=f"it ran once, and then raised {error}. Does it keep state between calls?"
        )
    except Exception as error:
        return TargetReport(target.name, error=internal_error(error) + ".")
    subject, notes = prepared.subject, prepared.notes
    results = {result.id: result for result in _results(prepared, target, options, progress)}
    sound = all(result.status != "fail" for result in results.values())  # else each build would repeat one bug
    for name, value in _flips(prepared, target, options).items() if sound else ():
        for result in _flipped(target, options, progress, live, name, value):
            results[result.id] = _merged(results[result.id], result)
    return TargetReport(
        target.name,
        subject.kind,
        prepared.built.text if prepared.built.text.endswith(")") else "",
        subject.profile,
        list(results.values()),
        notes=notes,
        maps=_maps(subject) if options.maps else [],
    )


def _results(prepared: Prepared, target: Target, options: Options, progress: Progress) -> list[Result]:
    engine = Engine(prepared.subject, options, progress)
    results = engine.run()
    if engine.refusals:
        limits = [f"{case}: {error[:100]}" for error, case in engine.refusals.items()]
        prepared.subject.profile.note("refuses", "; ".join(limits[:2]), "probed")
    for result in results:
        if options.scripts and result.status == "fail" and not result.follows:
            found = engine.failures[result.id]
            result.script = standalone_script(
                prepared, target, options, found.check, found.subject, found.case, found.violation
            )
    return results


def _flips(prepared: Prepared, target: Target, options: Options) -> dict[str, bool]:
    """Deep effort flips each boolean argument of the constructor, and standard effort turns its causal flag on."""
    flipped = {name: not value for name, value in prepared.built.flags.items() if name not in target.arguments}
    causal = {name: True for name, value in flipped.items() if value and role("constructor", name) == "causal"}
    return {"quick": {}, "standard": causal, "deep": flipped}[options.effort]


def _flipped(
    target: Target, options: Options, progress: Progress, live: object, name: str, value: bool
) -> list[Result]:
    """The results of another build. A flag that is named after a check turns that invariant off on purpose."""
    declared = {
        key: entry for key, entry in target.declared.items() if key.partition("_")[0] not in words(name).split()
    }
    other = replace(target, arguments={**target.arguments, name: value}, declared=declared, pinned={})
    only = options.only or (() if options.effort == "deep" else ("causal", "mask", "cache"))
    options = replace(options, effort="standard", only=only)
    try:
        prepared = prepare(other, options, live)
    except (NoVerdict, Refused):
        return []
    results = _results(prepared, other, options, lambda step: progress(f"{name}={value}: {step}"))
    meant = {"attention.scale": "scale", "residual.skip-path": "residual", "grad.reaches-parameters": "share"}
    meant |= {"position.order-matters": "pos"}
    return [
        replace(result, arguments={name: value} if result.status == "fail" else {})
        for result in results
        if meant.get(result.follows or result.id, " ") not in name
    ]


def _merged(first: Result, other: Result) -> Result:
    if other.status == "fail" and first.status != "fail":
        return other
    if other.status == "pass" and first.status in ("pass", "skip"):
        return replace(other, cases=first.cases + other.cases)
    return first


def _maps(subject: Subject) -> list[AttentionMap]:
    found = [site for site in sites_in(subject, traced(subject, not subject.bare)) if not site.deferred]
    matrices = [(site.softmax.module, site.matrix()) for site in found[:MOST_MAPS]]
    return [
        AttentionMap(
            part, weights[: min(MOST_HEADS, max(1, len(weights) // subject.probe.batch))].nan_to_num().tolist()
        )
        for part, weights in matrices
    ]


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Run under torch's defaults and in true float32, then put back whatever the run or the target changed."""
    states = random.getstate(), numpy.random.get_state(), torch.get_default_dtype(), torch.get_num_threads()
    matmul, convolution = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if "OMP_NUM_THREADS" not in os.environ:  # on tensors this small, threads only wait for each other
            torch.set_num_threads(1)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        try:
            yield
        finally:
            random.setstate(states[0])
            numpy.random.set_state(states[1])
            torch.set_default_dtype(states[2])
            torch.set_num_threads(states[3])
            torch.set_float32_matmul_precision(matmul)
            torch.backends.cudnn.allow_tf32 = convolution
