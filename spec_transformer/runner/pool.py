"""Hand targets to worker processes, so that whatever one of them does, the others get their verdicts."""

import os
import sysconfig
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from ..data.catalogue import CATALOGUE
from ..data.errors import NoVerdict
from ..data.request import LONG_TIMEOUT, TIMEOUT, Contents
from ..data.results import Result, TargetReport
from ..discover import load
from .naming import Identity, identity, is_bare, portable
from .plan import Plan
from .process import OutOfMemory, TimedOut, Worker, WorkerLost
from .start import JOB, start_checker

LOADER = Path(load.__file__).parent
NOT_THE_USERS = ("<", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + os.sep)  # as in "<frozen os>"


class Unfinished(Exception):
    """A worker gave no answer about a target. The report says why."""

    def __init__(self, report: TargetReport) -> None:
        super().__init__(report.error)
        self.report = report


class Pool:
    """Up to `jobs` workers, each reused until a target ends it. `first` is a worker that has already been started.

    `timeout` is in seconds for each target, and `memory` in bytes for each worker. Both have defaults.
    """

    def __init__(
        self,
        first: Worker,
        progress: Callable[[str], None],
        timeout: float | None = None,
        jobs: int = 1,
        memory: float | None = None,
    ) -> None:
        self._progress = progress
        self._timeout = timeout
        self._memory = memory
        self._threads = ThreadPoolExecutor(jobs)  # each thread waits on one worker
        self._lock = threading.Lock()
        self._closed = False
        self._workers = [first]
        self._idle = [first]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.close()
        self._threads.shutdown(cancel_futures=True)

    def run(self, plan: Plan) -> Iterator[TargetReport]:
        """Each target's judged report, in the order of the plan. A target that is named twice is checked once."""
        tasks: dict[Identity, str | TargetReport] = {}
        for found in self._threads.map(partial(self._expand, plan), plan.names):
            for task in found:
                if isinstance(task, str):
                    tasks[identity(task)] = task
                else:  # what is also named by itself is not left out
                    tasks.setdefault(identity(task.target), task)
        yield from map(plan.judge, self._threads.map(partial(self._check, plan), tasks.values()))

    def contents(self, file: str) -> Contents:
        """What a file or module holds. Raises Unfinished if it cannot be imported."""
        return self._call(file, "contents", file)

    def _expand(self, plan: Plan, name: str) -> list[str | TargetReport]:
        """The targets that a name stands for, and a report for whatever cannot be checked."""
        if not is_bare(name):
            return [name]
        try:
            return plan.expand(name, self.contents(name))
        except Unfinished as unfinished:
            return [unfinished.report]

    def _check(self, plan: Plan, task: str | TargetReport) -> TargetReport:
        if isinstance(task, TargetReport):
            return task
        try:
            return self._call(task, "check", plan.target(task), plan.options, patient=plan.options.effort == "deep")
        except Unfinished as unfinished:
            return unfinished.report

    def _call(self, name: str, function: str, *arguments: object, patient: bool = False) -> Any:
        """Call a function of the job module on behalf of the target `name`."""
        may_download = name.startswith("hf:")
        timeout = self._timeout or (LONG_TIMEOUT if patient or may_download else TIMEOUT)
        step, reached = "", []

        def on_step(event: str | Result) -> None:
            nonlocal step
            if isinstance(event, Result):
                reached.append(event)
            else:
                step = event
                self._progress(f"{name}   {step}")

        on_step("loading")
        with self._borrow() as worker:
            try:
                return worker.call(f"{JOB}:{function}", *arguments, timeout=timeout, on_event=on_step)
            except WorkerLost as lost:
                raise Unfinished(_report_of_loss(name, lost, step, reached)) from lost
            except NoVerdict as error:
                raise Unfinished(TargetReport(name, error=str(error))) from error

    @contextmanager
    def _borrow(self) -> Iterator[Worker]:
        """An idle worker or a new one, which becomes idle afterwards if it is still alive."""
        with self._lock:
            if self._closed:
                raise NoVerdict("The run was stopped.")
            if self._idle:
                worker = self._idle.pop()
            else:
                worker = start_checker()
                self._workers.append(worker)
        if self._memory:
            worker.memory = self._memory
        try:
            yield worker
        finally:
            if worker.alive:
                self._idle.append(worker)


def _report_of_loss(name: str, lost: WorkerLost, step: str, reached: list[Result]) -> TargetReport:
    """Say what ended the worker, at which step, and on which line of the user's code. Earlier results stand."""
    importing = any(Path(frame.file).parent == LOADER for frame in lost.frames)
    when = " while it was being imported" if importing else f" during {step}"
    advice = ""
    if importing and isinstance(lost, TimedOut):
        advice = f"{load.GUARD} {lost.advice}"
    elif isinstance(lost, OutOfMemory):
        advice = "Build it smaller, or see --max-memory."
    report = TargetReport(name, results=reached, error=lost.describe("The target", when + _users_line(lost), advice))
    if step in CATALOGUE and not importing:
        report.results.append(Result(step, "error", reason="Did not finish."))
    return report


def _users_line(lost: WorkerLost) -> str:
    """Such as `, at train.py:4`: the innermost line that is in no library."""
    for frame in lost.frames:
        if not frame.file.startswith(NOT_THE_USERS) and "-packages" not in frame.file:
            return f", at {portable(frame.file)}:{frame.line}"
    return ""
