"""One run of `bench`: check each target, measure it in a worker, and hold it to the old code if there is any."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ...bench.gate import FreshPair, gate
from ...bench.protocol import Ended, Recipe, StandardRecipe, TargetRecipe
from ...bench.sweep import sweep
from ...data.bench import MODES, BenchPlan, BenchReport, Measured
from ...data.errors import NoVerdict
from ...data.results import TargetReport
from ..naming import is_bare
from ..plan import Plan
from .gauge import RemoteGauge, fresh_pair
from .revision import Revision


@dataclass
class Run:
    """Each public method is one kind of run, and returns its report. Only one worker computes at a time."""

    plan: BenchPlan
    progress: Callable[[str], None]
    report: BenchReport = field(default_factory=BenchReport)

    def standard(self) -> BenchReport:
        """Measure the standard comparison."""
        with self._gauge() as gauge:
            entries = gauge.usable_entries()
            self.report.targets = [Measured(name) for name, usable in entries.items() if usable]
            for measured in self.report.targets:
                with _noting_error(measured):
                    self._sweep(measured, gauge, StandardRecipe(measured.target))
        if missing := [name for name, usable in entries.items() if not usable]:
            self.report.notes.append(f"Not available on this device in this dtype: {', '.join(missing)}.")
        return self.report

    def targets(self, checks: Plan) -> BenchReport:
        """Measure the targets side by side."""
        for name in checks.names:
            self.report.targets += self._measure(name, checks)
        return self.report

    def against(self, checks: Plan, old_name: str) -> BenchReport:
        """Gate every target on one other."""
        old, *others = self._measure(old_name, checks)
        if others:
            raise NoVerdict(f"--against takes one target, and {old_name} holds several. Try {old.target}.")
        if old.error and is_bare(old.target):
            raise NoVerdict(f"--against {old_name}: {old.error} For a git revision, use --against-rev.")
        for new in self.targets(checks).targets:
            recipes = _recipe(new.target, checks), _recipe(old.target, checks)
            self._gate(new, old, partial(fresh_pair, *recipes, self.plan))
        self.report.targets.append(old)
        return self.report

    def against_revision(self, checks: Plan, revision: Revision) -> BenchReport:
        """Gate every target on its own earlier self."""
        for new in [measured for measured in self.targets(checks).targets if not measured.error]:
            old = Measured(f"{new.target} at {revision.name}")
            self.report.targets.append(old)
            with _noting_error(old):
                recipe = _recipe(new.target, checks)
                old_recipe = replace(recipe, target=replace(recipe.target, name=revision.target(new.target)))
                with self._gauge(revision) as gauge:
                    self._check(old, gauge, old_recipe, checks, new.target)
                    revision.require_isolated(new.target, gauge.imported_files())
                    self._sweep(old, gauge, old_recipe)
                self._gate(new, old, partial(fresh_pair, recipe, old_recipe, self.plan, revision))
        return self.report

    @contextmanager
    def _gauge(self, revision: Revision | None = None) -> Iterator[RemoteGauge]:
        """A new worker. The first one also settles the device and the dtype, and measures the ceilings."""
        with RemoteGauge(self.plan, revision) as gauge:
            if not self.report.machine:
                self.progress("measuring the device's ceilings")
                self.report.machine = gauge.machine()
                self.report.ceilings = gauge.ceilings()
            yield gauge

    def _measure(self, name: str, checks: Plan) -> list[Measured]:
        """The target, or each one in a bare file."""
        with self._gauge() as gauge:
            try:
                members = gauge.members(name) if is_bare(name) else []
            except NoVerdict as error:
                return [Measured(name, error=str(error))]
            targets = [Measured(member) for member in members or [name]]
            for measured in targets:
                recipe = _recipe(measured.target, checks)
                with _noting_error(measured):
                    self._check(measured, gauge, recipe, checks, measured.target)
                    self._sweep(measured, gauge, recipe)
            return targets

    def _check(self, measured: Measured, gauge: RemoteGauge, recipe: TargetRecipe, checks: Plan, name: str) -> None:
        """The quick conformance run, on the device and in the dtype that are measured, with the waivers of `name`."""
        self.progress(f"{measured.target}   checking")
        machine = self.report.machine
        options = replace(recipe.options, device=self.plan.device or machine["device"], dtype=machine["dtype"])
        found = checks.judge(replace(gauge.check(recipe.target, options), target=name))
        if found.error and not found.results:
            raise NoVerdict(found.error)
        measured.kind = found.kind
        measured.conformance = found.verdict
        measured.findings = _findings(found)

    def _sweep(self, measured: Measured, gauge: RemoteGauge, recipe: Recipe) -> None:
        outline = gauge.load(recipe).outline()
        measured.built = outline.built
        if outline.conformance != "unchecked":  # an entry of the standard comparison, which tests itself
            measured.conformance = outline.conformance
            measured.findings = outline.findings
        modes = [mode for mode in self.plan.modes if mode in outline.modes]
        if not modes:
            raise NoVerdict(f"It has no cache to prefill or decode with. Use --modes {','.join(outline.modes)}.")
        for mode in modes:
            self.progress(f"{measured.target}   {MODES[mode]}")
            measured.curves[mode] = sweep(gauge, mode, self.plan)
        if not measured.has_points:
            raise NoVerdict(f"Nothing was measured: {measured.curves[modes[0]].reason}. Try other --lengths.")

    def _gate(self, new: Measured, old: Measured, fresh: FreshPair) -> None:
        new.against = old.target
        old.baseline = True
        if old.error or not new.curves:
            return
        if new.kind != old.kind:
            new.error = f"Its kind is {new.kind}, and that of {old.target} is {old.kind}. Compare two of one kind."
            return
        self.progress(f"{new.target}   timing against {old.target}")
        try:
            new.gate = gate(new.curves, old.curves, fresh, lengths_chosen=bool(self.plan.lengths))
        except Ended as end:
            new.error = f"The paired timing did not finish: {end.reason}."
        except NoVerdict as error:
            new.error = f"The paired timing did not start: {error}"


@contextmanager
def _noting_error(measured: Measured) -> Iterator[None]:
    """What stops one target is reported with it, and the run goes on."""
    try:
        yield
    except NoVerdict as error:
        measured.error = str(error)


def _recipe(name: str, checks: Plan) -> TargetRecipe:
    return TargetRecipe(checks.target(name), checks.options)


def _findings(report: TargetReport) -> list[str]:
    """A line for each headline problem that decided the verdict."""
    if report.verdict == "pass":
        return []
    headlines = [result for result in report.results if result.status == report.verdict and not result.follows]
    lines = [f"{result.id}: {result.reason} {result.cause}".strip() for result in headlines]
    return [*lines, report.error] if report.error else lines
