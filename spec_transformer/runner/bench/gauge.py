"""A meter in a worker process, so that a target which crashes or hangs costs one curve and no more."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ...bench.protocol import Ended, Outline, Recipe
from ...data.bench import BenchPlan, Ceilings, Limit, Mode, Point
from ...data.request import Options, Target
from ...data.results import TargetReport
from ..process import OutOfMemory, Worker, WorkerLost
from ..start import JOB
from .revision import Revision

SESSION = "spec_transformer.bench.session"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class RemoteGauge:
    """Calls the functions of `bench.session` in a worker, which is started at once and replaced if it is lost.

    With a revision, the worker sees that revision's files in place of the checkout's.
    """

    def __init__(self, plan: BenchPlan, revision: Revision | None = None) -> None:
        self.plan = plan
        self.revision = revision
        self._worker = self._new_worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._worker.close()

    def machine(self) -> dict[str, str]:
        return self._call(f"{SESSION}:machine", self.plan)

    def ceilings(self) -> Ceilings:
        return self._call(f"{SESSION}:ceilings", self.plan)

    def usable_entries(self) -> dict[str, bool]:
        return self._call(f"{SESSION}:usable_entries", self.plan)

    def imported_files(self) -> list[Path]:
        return self._call(f"{SESSION}:imported_files")

    def members(self, file: str) -> list[str]:
        return self._call(f"{JOB}:contents", file).targets

    def check(self, target: Target, options: Options) -> TargetReport:
        return self._call(f"{JOB}:check", target, options)

    def load(self, recipe: Recipe, core: int | None = None) -> Self:
        """Build the workload that `outline`, `point` and `seconds` are about."""
        self._recipe = recipe
        self._core = core
        self._outline: Outline = self._call(f"{SESSION}:load", recipe, self.plan, core)
        return self

    def outline(self) -> Outline:
        return self._outline

    def point(self, mode: Mode, length: int) -> Point:
        return self._measure("point", mode, length)

    def seconds(self, mode: Mode, length: int) -> float:
        return self._measure("seconds", mode, length)

    def _measure(self, method: str, mode: Mode, length: int) -> Any:
        if not self._worker.alive:
            self.load(self._recipe, self._core)
        try:
            answer = self._call(f"{SESSION}:measure", method, mode, length)
        except WorkerLost as lost:
            limit: Limit = "out of memory" if isinstance(lost, OutOfMemory) else "error"
            raise Ended(limit, f"at length {length} the worker {lost.what}") from None
        if isinstance(answer, Ended):
            if answer.limit == "error" and self._outline.cuda:
                self._worker.close()  # a failed kernel spoils every later call in its process
            raise answer
        return answer

    def _call(self, function: str, *arguments: Any) -> Any:
        if not self._worker.alive:
            self._worker = self._new_worker()
        return self._worker.call(function, *arguments, timeout=self.plan.timeout)

    def _new_worker(self) -> Worker:
        if self.revision:
            return Worker([SESSION], env=ONE_THREAD | self.revision.environment(), cwd=self.revision.moved(Path.cwd()))
        return Worker([SESSION], env=ONE_THREAD)


def shared_core() -> int | None:
    """A core for both sides of a pair, which never run at once: two cores of one machine can differ in speed."""
    if not hasattr(os, "sched_getaffinity"):  # only Linux lets a process choose
        return None
    return random.SystemRandom().choice(sorted(os.sched_getaffinity(0)))


@contextmanager
def fresh_pair(
    new: Recipe, old: Recipe, plan: BenchPlan, revision: Revision | None = None
) -> Iterator[tuple[RemoteGauge, RemoteGauge]]:
    """Two new workers for one round of the gate. The revision is the old side's."""
    with RemoteGauge(plan) as first, RemoteGauge(plan, revision) as second:
        core = shared_core()
        yield first.load(new, core), second.load(old, core)
