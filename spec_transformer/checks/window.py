"""mask.window: a sliding window has its stated width everywhere."""

import torch

from ..data.case import Case
from ..primitives.dependence import picture
from ..primitives.reach import WIDEST, Reach, reaches, window_inputs
from ..primitives.violation import Violation, required
from ..subject import Port, Subject
from ..subject.routes import must_read
from .registry import Need, check

WINDOWED = Need(lambda subject: subject.profile.value("pattern") == "window", "it has no sliding window")


def _unmasked_or_one_port(subject: Subject) -> list[Port | None]:
    return [None, *[port for port in subject.ports if not port.memory][:1]]


@check("mask.window", WINDOWED, over=_unmasked_or_one_port, most=1)
def window(subject: Subject, case: Case, port: Port | None) -> None:
    """Some layers may be global. Each of the others reads one band, of the stated width."""
    too_wide = f"its window is over {WIDEST} wide, or as long as its longest input"
    inputs = required(window_inputs(subject, case.seed), too_wide)
    found = required(reaches(subject, inputs.unmasked_by(port) if port else inputs), "its weights cannot be seen")
    when = f" given {port}" if port else ""
    if not any(reach.limited for reach in found):
        raise _no_window(subject, found[0], when)
    for reach in found:
        if reach.limited:
            _expect_band(reach)
            _expect_stated_width(subject, reach, when)


def _no_window(subject: Subject, reach: Reach, when: str) -> Violation:
    size, length = subject.profile.value("window"), len(reach.reads)
    near = reach.reads & (reach.distances.abs() < (size or 1))
    expected = near | must_read(subject, length, bool(subject.profile.value("causal")))
    seen = f"With a window of {size}{when}, query {length - 1} still reads key 0."
    cause = f"The window{when} has no effect on the past: every query reads all of it."
    return Violation(seen, cause, reach.part, picture=picture(expected, reach.reads))


def _expect_band(reach: Reach) -> None:
    if not torch.equal(reach.reads, reach.band):
        query = int((reach.reads != reach.band).any(1).int().argmax())
        read, due = int(reach.reads[query].sum()), int(reach.band[query].sum())
        seen = f"Query {query} reads {read} keys, where the window holds {due}."
        cause = "The window's width changes with the position."
        raise Violation(seen, cause, reach.part, picture=picture(reach.band, reach.reads))


def _expect_stated_width(subject: Subject, reach: Reach, when: str) -> None:
    accepted = _accepted_reaches(subject, reach)
    lopsided = reach.ahead and abs(reach.ahead - reach.back) > 1
    if reach.back not in accepted or lopsided:
        due, size = max(accepted), subject.profile.value("window")
        expected = (reach.band | (reach.distances >= 0)) & (reach.distances.abs() <= due)
        seen = f"With a window of {size}{when}, a query reads {reach.back} back and {reach.ahead} ahead."
        cause = f"The window is not the stated one, which reaches {due} back."
        raise Violation(seen, cause, reach.part, picture=picture(expected, reach.reads))


def _accepted_reaches(subject: Subject, reach: Reach) -> set[int]:
    """A window's size may count the query or not, and in a two-sided window one side or both."""
    profile, size = subject.profile, subject.profile.value("window")
    if profile.stated("reach"):
        return {profile.value("reach")}
    if not size:
        return {reach.back}
    one_side = {size - 1, size}
    return one_side | {total // 2 for total in one_side} if reach.ahead else one_side
