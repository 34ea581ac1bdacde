"""One target from its name to its report, in this process."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from ..data.catalogue import CATALOGUE, select
from ..data.errors import NoVerdict
from ..data.request import Options, Target
from ..data.results import AttentionMap, Result, TargetReport
from ..discover.load import diverting_writes_of_calls
from ..discover.prepare import Misshaping, Prepared, prepare, usual_sizes
from ..primitives.probing import fullest_trace, sites_in
from ..reproduce import standalone_script
from ..subject import Refused, Subject
from ..subject.accelerator import DeviceLost, guarded
from ..subject.coverage import Coverage
from ..subject.modules import weights
from .ambient import leaving_no_trace
from .engine import Engine, Progress, internal_error
from .flips import flipped_request, flips, merged
from .serve import retire
from .unchecked import line_coverage, unchecked

LARGE = 5_000_000  # weights, from which on threads pay
OWN_HEAD_WIDTH = 32  # unlike width / heads, so that a scale taken from that fails
MOST_MAPS, MOST_HEADS = 6, 8


def check_target(
    target: Target, options: Options, progress: Progress = lambda step: None, live: object = None
) -> TargetReport:
    """`live` is the object itself, where the target's name is only a label."""
    start = time.perf_counter()
    with leaving_no_trace() as threads:
        run = _Run(target, options, progress, live, threads)
        from_hub = options.pretrained and live is None and target.name.startswith("hf:")
        report = run.report_on_real_weights() if from_hub else run.report()
    for result in report.results:
        if options.scripts and result.status == "fail" and not (result.follows or result.script):
            report.notes.append(f"No standalone script could be made for {result.id}. Use its replay command.")
    return replace(report, seconds=time.perf_counter() - start)


@dataclass(frozen=True)
class _Run:
    target: Target
    options: Options
    progress: Progress
    live: object
    threads: int

    def report(self) -> TargetReport:
        report = TargetReport(self.target.name)
        try:
            self._fill(report)
        except DeviceLost as error:
            report.error = str(error)
            retire()
        return report

    def _fill(self, report: TargetReport) -> None:
        """Add each finding to the report as it is made, so that a lost device keeps those before it."""
        self.progress("discovery")
        try:
            prepared = self._prepared()
        except DeviceLost:  # and not the clause for any other exception
            raise
        except Misshaping as error:
            report.kind = error.kind
            report.results.append(Result("residual.shape", "fail", reason=str(error), cases=1))
        except NoVerdict as error:
            report.error = str(error)
        except Refused as error:
            report.error = f"it ran once, and then raised {error}. Does it keep state between calls?"
        except Exception as error:
            report.error = f"{internal_error(error)}."
        else:
            with diverting_writes_of_calls():
                self._check(prepared, report)

    def _check(self, prepared: Prepared, report: TargetReport) -> None:
        subject, built = prepared.subject, prepared.built
        report.kind, report.profile, report.notes = subject.kind, subject.profile, prepared.notes
        report.built = built.text if built.text.endswith(")") else ""  # what we did not build has only its name
        coverage, flags = Coverage.of(subject.obj), dict(built.flags)
        with coverage.recording():
            for result in self._results(prepared):
                report.results.append(result)
            if report.verdict != "fail":  # else each build would repeat one bug
                for flag, value in flips(built, self.target, self.options).items():
                    self._add_flipped(report, flag, value)
                    del flags[flag]
        with guarded(subject.device):
            report.unchecked = unchecked(subject, coverage, flags, report.results)
        report.coverage = line_coverage(subject, coverage)
        if self.options.maps:
            with guarded(subject.device):
                report.maps = _maps(subject)

    def report_on_real_weights(self) -> TargetReport:
        """Gradients and float64 would take several times the weights' memory, so those checks get the small build."""
        ids = select(self.options.only)
        costly = tuple(id for id in ids if CATALOGUE[id].costly)
        cheap = tuple(id for id in ids if id not in costly)
        if not (costly and cheap):
            return self.report()
        real = replace(self, options=replace(self.options, only=cheap)).report()
        if real.error:
            return real
        small = replace(self, options=replace(self.options, only=costly, pretrained=False)).report()
        results = sorted([*real.results, *small.results], key=lambda result: ids.index(result.id))
        note = f"{', '.join(costly)} ran on the small build. Name them alone with --only to use the real weights."
        return replace(real, results=results, notes=[*real.notes, note], error=small.error)

    def _prepared(self) -> Prepared:
        sizes = replace(usual_sizes(self.options), own_head_width=OWN_HEAD_WIDTH)
        return prepare(self.target, self.options, self.live, sizes)

    def _results(self, prepared: Prepared) -> Iterator[Result]:
        """Each check's result. If the device is lost, DeviceLost follows those that were reached."""
        large = sum(weight.numel() for weight in weights(prepared.subject.obj).values()) > LARGE
        torch.set_num_threads(self.threads if large else 1)
        engine = Engine(prepared.subject, self.options, self.progress)
        results = engine.run()
        if limits := [f"{case}: {error[:100]}" for error, case in engine.refusals.items()]:
            prepared.subject.profile.note("refuses", "; ".join(limits[:2]), "probed")
        prepared.notes += engine.notes
        yield from results
        if engine.lost:
            raise engine.lost
        for result in results:
            if self.options.scripts and result.status == "fail" and not result.follows:
                with guarded(prepared.subject.device):
                    result.script = standalone_script(prepared, self.target, self.options, engine.failures[result.id])

    def _add_flipped(self, report: TargetReport, flag: str, value: bool) -> None:
        """A flag that the target refuses, alone or with some input, is a limit. The reader is told."""
        target, options = flipped_request(self.target, self.options, flag, value)

        def progress(step: str | Result) -> None:
            if isinstance(step, str):
                self.progress(f"{flag}={value}: {step}")

        run = _Run(target, options, progress, self.live, self.threads)
        others: dict[str, Result] = {}
        with suppress(NoVerdict, Refused):
            others = {result.id: result for result in run._results(run._prepared())}
        if not others or any(result.status == "error" for result in others.values()):
            report.notes.append(
                f"With {flag}={value} it could not be fully checked. To see why, give --arg {flag}={value}."
            )
        report.results = [
            merged(result, others[result.id], flag, value) if result.id in others else result
            for result in report.results
        ]


def _maps(subject: Subject) -> list[AttentionMap]:
    """The first sample's weights, in the first few attentions and heads."""
    maps = []
    for site in [site for site in sites_in(subject, fullest_trace(subject)) if not site.deferred][:MOST_MAPS]:
        weights = site.matrix()
        heads = min(MOST_HEADS, max(1, len(weights) // subject.probe.batch))
        maps.append(AttentionMap(site.softmax.module, weights[:heads].nan_to_num().tolist()))
    return maps
