"""One run of `bench`: check each target, measure it in a worker, and hold it to the old code if there is any."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ..bench.gate import gate
from ..bench.protocol import Ended, Recipe
from ..bench.sweep import sweep
from ..data.bench import MODES, BenchPlan, BenchReport, Measured
from ..data.errors import NoVerdict
from ..data.results import TargetReport
from .bench_gauge import SESSION, RemoteGauge, fresh_pair
from .bench_revision import Revision
from .plan import Plan, identity
from .start import JOB


@dataclass
class Run:
    """Each method returns the finished report. Only one worker computes at a time."""

    plan: BenchPlan
    progress: Callable[[str], None] = lambda text: None
    report: BenchReport = field(default_factory=BenchReport)

    def standard(self) -> BenchReport:
        """The standard comparison."""
        with self._gauge() as gauge:
            usable = gauge.call(f"{SESSION}:standard_names", self.plan)
            if missing := [name for name in usable if not usable[name]]:
                self.report.notes.append(f"Not available on this device in this dtype: {', '.join(missing)}.")
            for name in filter(usable.get, usable):
                self.report.targets.append(self._swept(Measured(name), gauge, Recipe.standard(name)))
        return self.report

    def targets(self, checks: Plan) -> BenchReport:
        for name in checks.names:
            self.report.targets += self._measured(name, checks)
        return self.report

    def against(self, checks: Plan, old_name: str) -> BenchReport:
        """Gate every target on one other."""
        olds = self._measured(old_name, checks)
        if len(olds) > 1:
            raise NoVerdict(f"--against takes one target, and {old_name} holds several. Try {olds[0].target}.")
        for new in self.targets(checks).targets:
            self._gate(new, olds[0], _recipe(new.target, checks), _recipe(olds[0].target, checks))
        self.report.targets += olds
        return self.report

    def against_revision(self, checks: Plan, revision: Revision) -> BenchReport:
        """Gate every target on its own earlier self."""
        for new in list(self.targets(checks).targets):
            if new.error:
                continue
            old = Measured(f"{new.target} at {revision.name}")
            try:
                recipe = _recipe(new.target, checks, revision)
                with self._gauge(revision) as gauge:
                    self._checked(old, gauge, recipe, checks, new.target)
                    if not old.error:
                        revision.require_isolated(new.target, gauge.call(f"{SESSION}:imported_files"))
                        self._swept(old, gauge, recipe)
                self._gate(new, old, _recipe(new.target, checks), recipe, revision)
            except NoVerdict as error:
                old.error = str(error)
            self.report.targets.append(old)
        return self.report

    def _gauge(self, revision: Revision | None = None) -> RemoteGauge:
        """A new worker. The first one also settles the device and the dtype, and measures the ceilings."""
        gauge = RemoteGauge(self.plan, revision)
        if not self.report.machine:
            self.progress("measuring the device's ceilings")
            try:
                self.report.machine = gauge.call(f"{SESSION}:machine", self.plan)
                self.report.ceilings = gauge.call(f"{SESSION}:ceilings", self.plan)
            except BaseException:
                gauge.close()
                raise
        return gauge

    def _measured(self, name: str, checks: Plan) -> list[Measured]:
        """The target, or each one in a bare file."""
        with self._gauge() as gauge:
            try:
                members = gauge.call(f"{JOB}:members", name) if identity(name)[1] is None else []
            except NoVerdict as error:
                return [Measured(name, error=str(error))]
            measured = [Measured(member) for member in members or [name]]
            for one in measured:
                recipe = _recipe(one.target, checks)
                if not self._checked(one, gauge, recipe, checks, one.target).error:
                    self._swept(one, gauge, recipe)
            return measured

    def _checked(self, measured: Measured, gauge: RemoteGauge, recipe: Recipe, checks: Plan, name: str) -> Measured:
        """The quick conformance run, on the device and in the dtype that are measured."""
        self.progress(f"{measured.target}   checking")
        machine = self.report.machine
        options = replace(checks.options, device=self.plan.device or machine["device"], dtype=machine["dtype"])
        try:
            found: TargetReport = gauge.call(f"{JOB}:check", recipe.arguments["target"], options)[0]
        except NoVerdict as error:
            found = TargetReport(name, error=str(error))
        found = checks.judge(replace(found, target=name))
        if found.error and not found.results:
            measured.error = found.error
        else:
            measured.kind, measured.conformance = found.kind, found.verdict
            measured.findings = list(_findings(found))
        return measured

    def _swept(self, measured: Measured, gauge: RemoteGauge, recipe: Recipe) -> Measured:
        try:
            outline = gauge.load(recipe).outline()
            measured.built = outline.built
            if outline.conformance != "unchecked":
                measured.conformance, measured.findings = outline.conformance, outline.findings
            modes = [mode for mode in self.plan.modes if mode in outline.modes]
            if not modes:
                raise NoVerdict(f"It has no such mode. Use --modes {','.join(outline.modes)}.")
            for mode in modes:
                self.progress(f"{measured.target}   {MODES[mode]}")
                measured.curves[mode] = sweep(gauge, mode, self.plan)
            if not any(curve.points for curve in measured.curves.values()):
                raise NoVerdict(f"Nothing was measured: {measured.curves[modes[0]].reason}. Try other --lengths.")
        except NoVerdict as error:
            measured.error = str(error)
        return measured

    def _gate(
        self, new: Measured, old: Measured, new_recipe: Recipe, old_recipe: Recipe, revision: Revision | None = None
    ) -> None:
        new.against, old.baseline = old.target, True
        if old.error or not new.curves:
            return
        if new.kind != old.kind:
            new.error = f"Its kind is {new.kind}, and that of {old.target} is {old.kind}. Compare two of one kind."
            return
        self.progress(f"{new.target}   timing against {old.target}")
        fresh = partial(fresh_pair, new_recipe, old_recipe, self.plan, revision)
        try:
            new.gate = gate(new.curves, old.curves, fresh, chosen=bool(self.plan.lengths))
        except Ended as end:
            new.error = f"The paired timing did not finish: {end.reason}."
        except NoVerdict as error:
            new.error = f"The paired timing did not start: {error}"


def _recipe(name: str, checks: Plan, revision: Revision | None = None) -> Recipe:
    target = checks.target(name)
    return Recipe.of(replace(target, name=revision.target(name)) if revision else target, checks.options)


def _findings(report: TargetReport) -> Iterator[str]:
    for result in report.results:
        if result.status == report.verdict != "pass" and not result.follows:
            yield " ".join(filter(None, [f"{result.id}:", result.reason, result.cause]))
    if report.error:
        yield report.error
