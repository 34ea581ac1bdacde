"""Finding the lengths that a target accepts."""

from dataclasses import replace

from ..subject import Lengths, Subject
from .search import attempt


def find_lengths(subject: Subject, fixed: bool = False) -> Lengths:
    probe = subject.probe

    def runs(length: int) -> bool:
        return attempt(subject, subject.draw(replace(probe, batch=min(probe.batch, 2), length=length))) is not None

    step = 1
    if fixed or probe.length not in (7, 9):
        divisors = [size for size in range(2, probe.length + 1) if probe.length % size == 0]
        step = (
            0
            if fixed
            else next(
                (s for s in (1, *divisors) if runs(probe.length + s) or (s < probe.length and runs(probe.length - s))),
                0,
            )
        )
    elif not runs(probe.length + 1) and not runs(probe.length - 1):
        step = 0
    if not step:
        lengths = Lengths(probe.length, probe.length)
    else:
        least = next((length for length in range(step, probe.length, step) if runs(length)), probe.length)
        most = Lengths.most
        if not runs(beyond := -(-72 // step) * step):
            most = probe.length
            while beyond - most > step:
                middle = (most + beyond) // 2 // step * step
                most, beyond = (middle, beyond) if runs(middle) else (most, middle)
        stated = subject.facts.get("length")
        lengths = Lengths(least, min(most, stated) if type(stated) is int and stated >= probe.length else most, step)
    limits = [f"from {lengths.least}"] * (lengths.least > 1) + [f"up to {lengths.most}"] * (lengths.most < Lengths.most)
    if limits:
        subject.profile.note("lengths", " ".join(limits + [f"in steps of {step}"] * (step > 1)), "probed")
    return lengths
