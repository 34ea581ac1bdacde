"""The inside of a worker process: run each call that arrives, and send back its events and its outcome."""

import faulthandler
import gc
import importlib
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Literal, NamedTuple

from ..data.errors import NoVerdict

_replies: IO[bytes] | None = None  # the pipe to the parent; None outside a worker


class Reply(NamedTuple):
    """A message to the parent. A call sends `started`, any number of events, and then one of the other three.

    `retiring` may come among the events. `returned` holds the function's value,
    `refused` the message of its NoVerdict, and `broken` what else happened.
    """

    kind: Literal["started", "event", "retiring", "returned", "refused", "broken"]
    value: Any = None


def emit(event: object) -> None:
    """Hand an event to the caller's `on_event`. Outside a worker nobody listens."""
    _send(Reply("event", event))


def retire() -> None:
    """Have the parent end this worker when the call returns, since the process is unfit for another."""
    _send(Reply("retiring"))


def read_messages(stream: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """Deliver each pickled message until the other side is gone."""
    with stream, suppress(EOFError, pickle.UnpicklingError):  # the latter, if it went in the middle of a message
        while True:
            deliver(pickle.load(stream))


def main() -> None:
    """Import the modules named as arguments, then serve calls until the parent goes."""
    global _replies
    requests, _replies = _take_pipes()
    _print_stack_on_death()
    calls: SimpleQueue[tuple[str, tuple]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls.put), daemon=True).start()
    _preload(sys.argv[1:])
    while True:
        function, arguments = calls.get()
        _serve(function, arguments)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the two pipes off standard input and output, so that input() and print() in a target cannot touch them."""
    stdin, stdout, stderr = sys.stdin.fileno(), sys.stdout.fileno(), sys.stderr.fileno()
    requests = os.fdopen(os.dup(stdin), "rb")
    replies = os.fdopen(os.dup(stdout), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), stdin)
    os.dup2(stderr, stdout)
    return requests, replies


def _print_stack_on_death() -> None:
    """Print the Python stack on a crash or when stopped, and leave no core file in the user's folder."""
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.register(signal.SIGTERM, all_threads=True, chain=True)  # an import has a thread of its own


def _preload(modules: list[str]) -> None:
    """Imports make many objects and little garbage, so the collector is kept off them, then and later."""
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _listen(requests: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """Read requests until the pipe closes, and then end: a worker does not outlive even a parent that was killed."""
    try:
        read_messages(requests, deliver)
    except Exception as error:  # unheard, the caller would wait out its time limit
        _send(Reply("broken", f"could not read its request ({type(error).__name__}: {error})"))
    if sys.platform != "win32":
        os.killpg(os.getpgrp(), signal.SIGKILL)
    os._exit(0)


def _serve(function: str, arguments: tuple) -> None:
    _send(Reply("started"))
    try:
        _send(Reply("returned", pkgutil.resolve_name(function)(*arguments)))
    except NoVerdict as error:
        _send(Reply("refused", str(error)))
    except SystemExit as error:
        _send(Reply("broken", f"called exit({error.code!r})"))
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        _send(Reply("broken", f"raised {type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"))


def _send(reply: Reply) -> None:
    if _replies is not None:
        _replies.write(pickle.dumps(reply))
        _replies.flush()
