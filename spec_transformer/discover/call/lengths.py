"""Finding the lengths that a target accepts."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import torch

from ...subject import Lengths, Subject
from .search import attempt

FARTHEST = 72  # just past the longest case of standard effort; beyond it, only a stated limit is known


def find_lengths(subject: Subject) -> Lengths:
    """Compiled code is run as written meanwhile: on a device, its kernels would assert on a length that is too long."""
    compiles = subject.device.type != "cpu" and "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("force_eager") if compiles else nullcontext():
        return _accepted_lengths(subject)


def _accepted_lengths(subject: Subject) -> Lengths:
    known = subject.probe.length

    @cache
    def runs(length: int) -> bool:
        case = replace(subject.probe, batch=subject.fixed.get("batch", 2), length=length)
        return length > 0 and attempt(subject, subject.draw(case)) is not None

    # A probe's length is odd unless the target refused that, as one with blocks does.
    steps = [1] if known in (7, 9) else [size for size in range(1, known + 1) if known % size == 0]
    step = next((step for step in steps if runs(known + step) or runs(known - step)), None)
    if step is None:
        return Lengths(known, known)
    least = next(filter(runs, range(step, known, step)), known)
    most, stated = _longest(runs, known, step), subject.facts.get("length")
    return Lengths(least, min(most, stated) if type(stated) is int and stated >= known else most, step)


def with_lengths(subject: Subject, lengths: Lengths) -> Subject:
    if lengths != Lengths():
        subject.profile.note("lengths", _in_words(lengths), "probed")
    return replace(subject, lengths=lengths)


def _longest(runs: Callable[[int], bool], known: int, step: int) -> int:
    """By bisection."""
    accepted, refused = known, math.ceil(FARTHEST / step) * step
    if runs(refused):
        return Lengths.most
    while refused - accepted > step:
        middle = (accepted + refused) // 2 // step * step
        accepted, refused = (middle, refused) if runs(middle) else (accepted, middle)
    return accepted


def _in_words(lengths: Lengths) -> str:
    if lengths.fixed:
        return f"only {lengths.least}"
    limits = {
        f"from {lengths.least}": lengths.least > 1,
        f"up to {lengths.most}": lengths.most < Lengths.most,
        f"in steps of {lengths.step}": lengths.step > 1,
    }
    return " ".join(words for words, applies in limits.items() if applies)
