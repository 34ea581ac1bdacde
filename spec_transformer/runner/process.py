"""Call functions in another process, which may hang, crash or run wild without harming this one.

    with Worker(preload=["torch"], env={"OMP_NUM_THREADS": "1"}) as worker:
        value = worker.call("package.module:function", argument, timeout=60, on_event=print)

Functions are named, so the caller imports none of their dependencies. Arguments, events (`serve.emit`) and
return values are pickled. Module state lasts from one call to the next.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Self, cast

from ..data.errors import NoVerdict
from .serve import read_messages

MAX_OUTPUT = 50_000_000  # bytes that one call may print
STARTUP_SECONDS = 300
POLL_SECONDS = 0.05
TAIL_BYTES = 32_000
FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)  # as faulthandler prints it
STACK = re.compile(r"Fatal Python error|Stack \(most recent call first\)")


class WorkerLost(NoVerdict):
    """The call did not finish, and the worker is gone. `what` is a predicate such as "called exit(3)"."""

    def __init__(self, what: str, output: str = "", advice: str = "") -> None:
        printed, *stack = STACK.split(output, maxsplit=1)
        self.what, self.advice = what, advice
        self.frames = [(file, int(line)) for file, line in FRAME.findall("".join(stack))]  # innermost first
        self.last_line = printed.strip().rpartition("\n")[2][-200:]
        super().__init__(self.describe("The worker process"))

    def describe(self, subject: str, where: str = "", advice: str = "") -> str:
        last = self.last_line and f"Its last output was {self.last_line!r}."
        return " ".join(filter(None, [f"{subject} {self.what}{where}.", last, advice or self.advice]))


class TimedOut(WorkerLost):
    """The call ran past its time-out."""


class Worker:
    """One process, started at once. `memory` limits its resident bytes; the default is most of what is free."""

    def __init__(
        self,
        preload: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        memory: float | None = None,
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {__package__}.serve import main; main()", *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,  # Ctrl-C reaches the parent alone, and one signal ends all that a target started
        )
        import psutil  # only now, while the worker is already importing

        self.alive, self._used = True, False
        self._stats = psutil.Process(self._process.pid)
        self.memory = memory or 0.8 * psutil.virtual_memory().available
        self._replies: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        self._printed, self._tail = 0, b""
        self._drain = threading.Thread(target=self._keep_tail, daemon=True)
        self._drain.start()
        threading.Thread(target=read_messages, args=(self._process.stdout, self._replies.put), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def call(
        self,
        function: str,
        *arguments: Any,
        timeout: float | None = None,
        on_event: Callable[[Any], None] | None = None,
    ) -> Any:
        """The function's value. Its NoVerdict is raised here; any other end raises WorkerLost.

        The time-out does not count the worker's start-up.
        """
        if self._used:
            self._printed, self._tail = 0, b""
        self._used = True
        requests = cast(IO[bytes], self._process.stdin)
        with suppress(OSError, ValueError):  # the watch below reports a dead worker, with its cause
            requests.write(pickle.dumps((function, arguments)))
            requests.flush()
        allowed: float | None = STARTUP_SECONDS
        start = time.monotonic()
        while True:
            try:
                kind, value = self._replies.get(timeout=POLL_SECONDS)
            except Empty:
                kind, value = "silent", None
            match kind:
                case "started":
                    allowed, start = timeout, time.monotonic()
                case "event" if on_event:
                    on_event(value)
                case "return":
                    return value
                case "refused":
                    raise NoVerdict(value)
                case "broken":
                    raise WorkerLost(value, self._stop())
                case "silent" if (status := self._process.poll()) is not None:
                    raise WorkerLost(_death(status), self._stop())
            if allowed is not None and time.monotonic() - start > allowed:
                raise TimedOut(f"timed out after {allowed:g} s", self._stop(), "If it needs longer, raise --timeout.")
            self._enforce_limits()

    def close(self) -> None:
        """Kill the process and all that it started. Nothing in it needs an orderly exit."""
        if not self.alive:
            return
        self.alive = False
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()

    def _enforce_limits(self) -> None:
        import psutil

        if self._printed > MAX_OUTPUT:
            raise WorkerLost(f"printed more than {MAX_OUTPUT / 1e6:g} MB", self._stop(), "Remove or silence the print.")
        with suppress(psutil.Error):
            if self._stats.memory_info().rss > self.memory:
                raise WorkerLost(f"used more than {self.memory / 1e9:.3g} GB of memory", self._stop())

    def _stop(self) -> str:
        """End the worker, and return the last of its output, which ends with its stack."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        self.close()
        self._drain.join(1)
        return self._tail.decode(errors="replace")

    def _keep_tail(self) -> None:
        with cast(BufferedReader, self._process.stderr) as output:
            while chunk := output.read1():
                self._printed += len(chunk)
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed by the system, most likely for want of memory"
    return f"crashed ({signal.strsignal(-status)})"
