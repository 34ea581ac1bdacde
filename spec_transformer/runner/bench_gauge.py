"""A meter in a worker process, so that a target which crashes or hangs costs one curve and no more."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ..bench.protocol import Ended, Outline, Recipe
from ..data.bench import BenchPlan, Limit, Mode, Point
from .bench_revision import Revision
from .process import Worker, WorkerLost

SESSION = "spec_transformer.bench.session"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class RemoteGauge:
    """Starts importing torch at once, and starts again if the worker is lost."""

    def __init__(self, plan: BenchPlan, revision: Revision | None = None) -> None:
        self.plan, self.revision = plan, revision
        self._worker = self._new_worker()
        self._loaded: tuple[Recipe, BenchPlan, int | None]
        self._outline: Outline

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.close()

    def call(self, function: str, *arguments: Any) -> Any:
        """Call a function, named as `module:name`, in the worker."""
        if not self._worker.alive:
            self._worker = self._new_worker()
        return self._worker.call(function, *arguments, timeout=self.plan.timeout)

    def load(self, recipe: Recipe, core: int | None = None) -> Self:
        self._loaded = recipe, self.plan, core
        self._outline = self.call(f"{SESSION}:start", *self._loaded)
        return self

    def outline(self) -> Outline:
        return self._outline

    def point(self, mode: Mode, length: int) -> Point:
        return self._ask("point", mode, length)

    def seconds(self, mode: Mode, length: int) -> float:
        return self._ask("seconds", mode, length)

    def _ask(self, question: str, mode: Mode, length: int) -> Any:
        if not self._worker.alive:
            self.call(f"{SESSION}:start", *self._loaded)
        try:
            answer = self.call(f"{SESSION}:ask", question, mode, length)
        except WorkerLost as lost:
            limit: Limit = "out of memory" if "memory" in lost.what else "error"
            raise Ended(limit, f"at length {length} the worker {lost.what}") from None
        if isinstance(answer, Ended):
            if answer.limit == "error" and self._outline.cuda:
                self._worker.close()  # a failed kernel spoils every later call in its process
            raise answer
        return answer

    def _new_worker(self) -> Worker:
        if self.revision:
            return Worker([SESSION], ONE_THREAD | self.revision.environment(), self.revision.moved(Path.cwd()))
        return Worker([SESSION], ONE_THREAD)


def shared_core() -> int | None:
    """A core for both sides of a pair, which never run at once: two cores of one machine can differ in speed."""
    return random.SystemRandom().choice(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else None


@contextmanager
def fresh_pair(
    new: Recipe, old: Recipe, plan: BenchPlan, revision: Revision | None = None
) -> Iterator[tuple[RemoteGauge, RemoteGauge]]:
    with RemoteGauge(plan) as first, RemoteGauge(plan, revision) as second:
        core = shared_core()
        yield first.load(new, core), second.load(old, core)
