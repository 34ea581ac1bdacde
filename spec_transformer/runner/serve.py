"""The inside of a worker process: run each call that arrives, and send back its events and its outcome."""

import faulthandler
import gc
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import IO, Any

from ..data.errors import NoVerdict

_replies: IO[bytes] | None = None


def emit(event: object) -> None:
    """Hand an event to the caller's `on_event`. Outside a worker nobody listens."""
    _send("event", event)


def read_messages(stream: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """Deliver each pickled message until the other side is gone."""
    with stream:
        try:
            while True:
                deliver(pickle.load(stream))
        except (EOFError, pickle.UnpicklingError):
            return


def main() -> None:
    """Import the modules named as arguments, then serve calls until the parent goes."""
    global _replies
    requests, _replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # input() and print() in a target must not touch the two pipes
    os.dup2(2, 1)
    _leave_a_trace()
    calls: SimpleQueue[tuple[str, tuple]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls.put), daemon=True).start()
    gc.disable()  # imports make little garbage, and collecting during torch's is slow
    for module in sys.argv[1:]:
        pkgutil.resolve_name(module)
    gc.freeze()
    gc.enable()
    while True:
        _serve(*calls.get())


def _serve(function: str, arguments: tuple) -> None:
    _send("started", None)
    try:
        _send("return", pkgutil.resolve_name(function)(*arguments))
    except NoVerdict as error:
        _send("refused", str(error))
    except SystemExit as error:
        _send("broken", f"called exit({error.code!r})")
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        _send("broken", f"raised {type(error).__name__}: {error} ({frame.filename}:{frame.lineno})")


def _send(kind: str, value: object) -> None:
    if _replies is not None:
        _replies.write(pickle.dumps((kind, value)))
        _replies.flush()


def _listen(requests: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """A worker does not outlive its parent, even one that was killed outright."""
    try:
        read_messages(requests, deliver)
    except Exception as error:  # unheard, the caller would wait out its time limit
        _send("broken", f"could not read its request ({type(error).__name__}: {error})")
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _leave_a_trace() -> None:
    """Print the Python stack on a crash or when stopped, and write no core file."""
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
