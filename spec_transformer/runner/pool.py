"""Hand targets to worker processes, so that whatever one of them does, the others get their verdicts."""

import os
import sysconfig
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from ..data.catalogue import CATALOGUE
from ..data.errors import NoVerdict
from ..data.results import Result, TargetReport
from ..discover import load
from .plan import Plan, identity, portable
from .process import TimedOut, Worker, WorkerLost
from .start import JOB, start_checker

SECONDS, PATIENT_SECONDS = 120, 900  # for one target, and for one that may download or is checked in depth
LOADER = Path(load.__file__)
STDLIB = sysconfig.get_path("stdlib")


class Pool:
    """Up to `jobs` workers, each reused until a target ends it."""

    def __init__(
        self,
        first: Worker,
        progress: Callable[[str], None],
        timeout: float | None = None,
        jobs: int = 1,
        memory: float | None = None,
    ) -> None:
        self._progress, self._timeout, self._memory = progress, timeout, memory
        self._threads = ThreadPoolExecutor(jobs)
        self._lock = threading.Lock()
        self._closed = False
        self._workers, self._idle = [first], [first]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.close()
        self._threads.shutdown(cancel_futures=True)

    def run(self, plan: Plan) -> Iterator[TargetReport]:
        """Each target's judged report, in the order of the plan."""
        expanded = [item for items in self._threads.map(self.members, plan.names) for item in items]
        unique = {identity(item if isinstance(item, str) else item.target): item for item in expanded}
        for reports in self._threads.map(lambda item: self._check(item, plan), unique.values()):
            yield from map(plan.judge, reports)

    def members(self, name: str) -> list[str] | list[TargetReport]:
        """The targets that a name stands for, or the report of why they cannot be listed."""
        if identity(name)[1] is not None:
            return [name]
        found = self._call(name, "members", name)
        return [found] if isinstance(found, TargetReport) else found or [name]

    def _check(self, item: str | TargetReport, plan: Plan) -> list[TargetReport]:
        done = self._call(item, "check", plan.target(item), plan.options) if isinstance(item, str) else item
        return [done] if isinstance(done, TargetReport) else done

    def _call(self, name: str, function: str, *arguments: object) -> Any:
        """The function's value, or a report that says why there is none."""
        steps: list[str] = []

        def step(text: str) -> None:
            steps.append(text)
            self._progress(f"{name}   {text}")

        with self._lock:
            worker = self._idle.pop() if self._idle else self._start()
        worker.memory = self._memory or worker.memory
        timeout = self._timeout or (PATIENT_SECONDS if name.startswith("hf:") else SECONDS)
        step("loading")
        try:
            return worker.call(f"{JOB}:{function}", *arguments, timeout=timeout, on_event=step)
        except WorkerLost as lost:
            return _lost(name, lost, steps[-1])
        except NoVerdict as error:
            return TargetReport(name, error=str(error))
        finally:
            if worker.alive:
                self._idle.append(worker)

    def _start(self) -> Worker:
        if self._closed:
            raise NoVerdict("The run was stopped.")
        self._workers.append(start_checker())
        return self._workers[-1]


def _lost(name: str, lost: WorkerLost, step: str) -> TargetReport:
    """Say what ended the worker, at which step, and on which line of the user's code."""
    foreign = ("<", STDLIB, str(LOADER.parents[1]) + os.sep)
    lines = [(file, line) for file, line in lost.frames if not file.startswith(foreign) and "-packages" not in file]
    where = f", at {portable(lines[0][0])}:{lines[0][1]}" if lines else ""
    if any(Path(file) == LOADER for file, _ in lost.frames):
        advice = f"{load.GUARD} {lost.advice}" if isinstance(lost, TimedOut) else ""
        return TargetReport(name, error=lost.describe("The target", f" while it was being imported{where}", advice))
    error = lost.describe("The target", f" during {step}{where}")
    return TargetReport(
        name, error=error, results=[Result(step, "error", reason="Did not finish.")] if step in CATALOGUE else []
    )
