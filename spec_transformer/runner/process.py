"""Call functions in another process, which may hang, crash or run wild without harming this one.

    with Worker(preload=["torch"], env={"OMP_NUM_THREADS": "1"}) as worker:
        value = worker.call("package.module:function", argument, timeout=60, on_event=print)

Functions are named, so the caller imports none of their dependencies. Arguments, events (`serve.emit`) and
return values are pickled. Module state lasts from one call to the next.

multiprocessing cannot stand in for this: it imports the caller's main module again, and gives the child no
environment, working folder or output of its own.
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
from typing import IO, Any, NamedTuple, Self, cast

from ..data.errors import NoVerdict
from .serve import Reply, read_messages

MAX_OUTPUT = 50_000_000  # bytes that one call may print
MEMORY_SHARE = 0.8  # of the free memory, where the caller sets no limit
STARTUP_SECONDS = 300
POLL_SECONDS = 0.05
LAST_WORDS_SECONDS = 1  # for a worker that is being stopped to print its stack
TAIL_BYTES = 32_000  # of its output, enough for a deep stack
QUOTED_CHARACTERS = 200

# How faulthandler prints a stack
STACK_START = re.compile(r"Fatal Python error|(?:Stack|Current thread|Thread) .*\(most recent call first\)")
STACK_LINE = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)


class Frame(NamedTuple):
    file: str
    line: int


class WorkerLost(NoVerdict):
    """The call did not finish, and the worker is gone. `what` completes "The worker ...", as in "called exit(3)"."""

    def __init__(self, what: str, output: str = "", advice: str = "") -> None:
        printed, *stacks = STACK_START.split(output)  # one for each thread, the youngest first
        stack = [one for one in stacks if " in _listen\n" not in one]
        self.what = what
        self.advice = advice
        self.frames = [Frame(file, int(line)) for file, line in STACK_LINE.findall("".join(stack))]  # innermost first
        self.last_line = printed.strip().rpartition("\n")[2][-QUOTED_CHARACTERS:]
        super().__init__(self.describe("The worker process"))

    def describe(self, subject: str, where: str = "", advice: str = "") -> str:
        sentences = [f"{subject} {self.what}{where}."]
        if self.last_line:
            sentences.append(f"Its last output was {self.last_line!r}.")
        sentences.append(advice or self.advice)
        return " ".join(sentences).rstrip()


class TimedOut(WorkerLost):
    """The call ran past its time-out."""


class OutOfMemory(WorkerLost):
    """The worker outgrew its memory limit, or the system's."""


class Worker:
    """One process, started at once. `memory` limits its resident bytes; the default is most of what is free."""

    def __init__(
        self,
        preload: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        memory: float | None = None,
    ) -> None:
        # -P keeps a user's `random.py` in the working folder from hiding the standard one.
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

        self.alive = True
        self.memory = memory or MEMORY_SHARE * psutil.virtual_memory().available
        self._stats = psutil.Process(self._process.pid)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._output = _Output(cast(BufferedReader, self._process.stderr))
        self._replies: SimpleQueue[Reply] = SimpleQueue()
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
        request = pickle.dumps((function, arguments))
        with suppress(OSError, ValueError):  # the wait below reports a dead worker, with its cause
            self._requests.write(request)
            self._requests.flush()
        reply = self._next_reply(time.monotonic(), STARTUP_SECONDS)
        start, retiring = time.monotonic(), False
        while reply.kind in ("started", "event", "retiring"):
            retiring |= reply.kind == "retiring"
            if reply.kind == "event" and on_event:
                on_event(reply.value)
            reply = self._next_reply(start, timeout)
        if reply.kind == "broken":
            raise WorkerLost(reply.value, self._stop())
        self._output.forget()
        if retiring:
            self.close()
        if reply.kind == "refused":
            raise NoVerdict(reply.value)
        return reply.value

    def close(self) -> None:
        """Kill the process and all that it started. Nothing in it needs an orderly exit."""
        if not self.alive:
            return
        self.alive = False
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with suppress(OSError):
            self._requests.close()

    def _next_reply(self, start: float, allowed: float | None) -> Reply:
        """Wait for the worker's next message, until `allowed` seconds after `start`, and hold it to its limits."""
        while True:
            if allowed is not None and time.monotonic() - start > allowed:
                raise TimedOut(f"timed out after {allowed:g} s", self._stop(), "If it needs longer, raise --timeout.")
            self._enforce_limits()
            with suppress(Empty):
                return self._replies.get(timeout=POLL_SECONDS)
            if (status := self._process.poll()) is not None:
                raise _death(status, self._stop())

    def _enforce_limits(self) -> None:
        import psutil

        if self._output.size > MAX_OUTPUT:
            raise WorkerLost(f"printed more than {MAX_OUTPUT / 1e6:g} MB", self._stop(), "Remove or silence the print.")
        with suppress(psutil.Error):  # it has just ended
            if self._stats.memory_info().rss > self.memory:
                raise OutOfMemory(f"used more than {self.memory / 1e9:.3g} GB of memory", self._stop())

    def _stop(self) -> str:
        """End the worker, and return the last of its output. SIGTERM makes it print its stack first."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(LAST_WORDS_SECONDS)
        self.close()
        return self._output.last()


class _Output:
    """Drains what a worker prints, so that it never blocks on a full pipe, and keeps only the end of it."""

    def __init__(self, stream: BufferedReader) -> None:
        self.size = 0
        self._tail = b""
        self._reader = threading.Thread(target=self._drain, args=(stream,), daemon=True)
        self._reader.start()

    def forget(self) -> None:
        self.size = 0
        self._tail = b""

    def last(self) -> str:
        """The end of the output of a worker that has ended."""
        self._reader.join(LAST_WORDS_SECONDS)
        return self._tail.decode(errors="replace")

    def _drain(self, stream: BufferedReader) -> None:
        with stream:
            while chunk := stream.read1():
                self.size += len(chunk)
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]


def _death(status: int, output: str) -> WorkerLost:
    """The error for a worker that ended by itself. subprocess gives a signal as a negative status."""
    if status >= 0:
        return WorkerLost(f"exited with status {status}", output)
    if -status == signal.SIGKILL:
        return OutOfMemory("was killed by the system, most likely for want of memory", output)
    return WorkerLost(f"crashed ({signal.strsignal(-status)})", output)
