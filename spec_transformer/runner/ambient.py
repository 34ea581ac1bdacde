"""The global state around a run: what the caller has set must not reach the checks, nor theirs the caller."""

import gc
import random
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy
import torch

from ..discover import load
from ..subject.accelerator import true_float32
from .serve import retire

MOST_THREADS = 8
IMMORTALS = 2000  # Python 3.12 counts a few hundred objects of its own as frozen; `gc.freeze` takes over 4000


@contextmanager
def leaving_no_trace() -> Iterator[int]:
    """Run with gradients on, no autocast or TF32, and one thread. Then put back what the run or the target changed.

    On small tensors, threads only wait for each other. Yields the number that a large target may use.
    """
    cuda, threads = torch.cuda.is_initialized(), torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(_retire_if_changed_for_good)
        stack.enter_context(load.forgetting_imports())
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_num_threads, threads)
        contexts: list[AbstractContextManager[object]] = [
            torch.random.fork_rng(range(torch.cuda.device_count()) if cuda else []),
            torch.inference_mode(False),
            torch.enable_grad(),
            *(torch.autocast(device, enabled=False) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)),
            warnings.catch_warnings(action="ignore"),
            _tensors_on_the_cpu(),
            true_float32(),
            _old_objects_set_aside(),
        ]
        for context in contexts:
            stack.enter_context(context)
        torch.set_num_threads(1)
        yield min(threads, MOST_THREADS)


def _retire_if_changed_for_good() -> None:
    if load.RECORD.registered:
        retire()


@contextmanager
def _tensors_on_the_cpu() -> Iterator[None]:
    """A default device is a torch function mode, which turns torch's fast paths off. So none is set without need."""
    device = torch.get_default_device()
    try:
        with ExitStack() if torch.empty(0).is_cpu else torch.device("cpu"):
            yield
    finally:
        if torch.get_default_device() != device:
            torch.set_default_device(None if device.type == "cpu" else device)


@contextmanager
def _old_objects_set_aside() -> Iterator[None]:
    """Hide the objects that exist already from the garbage collector.

    One pass over all that torch and transformers have imported takes as long as the checks of a small target.
    """
    if gc.get_freeze_count() > IMMORTALS:  # the caller's doing, and not ours to undo
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()  # or the next run would set this one's garbage aside too
        gc.unfreeze()
