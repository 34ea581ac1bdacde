"""mask.window: a sliding window has its stated width everywhere."""

import torch

from ..data.case import Case
from ..primitives.dependence import everywhere, picture
from ..primitives.reach import WIDEST, reaches, window_inputs
from ..primitives.violation import Violation
from ..subject import Port, Subject
from ..subject.routes import made_causal, must_read, routes
from .registry import Need, check, require

WINDOWED = Need("it has no sliding window", lambda subject: subject.profile.value("pattern") == "window")


@check(
    "mask.window",
    WINDOWED,
    over=lambda subject: [None, *(port for port in subject.ports if not port.memory)][:2],
    most=1,
)
def window(subject: Subject, case: Case, port: Port | None) -> None:
    profile = subject.profile
    inputs, size = window_inputs(subject, case.seed), profile.value("window")
    require(inputs, f"its window is over {WIDEST} wide, or as long as its longest input")
    assert inputs is not None
    inputs = made_causal(subject, inputs, routes(subject)[0]) if profile.value("causal") else inputs
    found = reaches(subject, inputs.masked(port, everywhere(inputs)) if port else inputs)
    require(found, "its attention weights cannot be seen")
    limited = [reach for reach in found if reach.limited]
    when = f" given `{port.name}`" if port else ""
    if not limited:
        expected = (
            must_read(subject, inputs.length, bool(profile.value("causal")))
            | (found[0].distances.abs() < (size or 1)) & found[0].reads
        )
        seen = f"With a window of {size}{when}, query {inputs.length - 1} still reads key 0."
        raise Violation(
            seen,
            f"The window{when} has no effect on the past: every query reads all of it.",
            found[0].part,
            picture=picture(expected, found[0].reads),
        )
    for reach in limited:
        if not torch.equal(reach.reads, reach.band):
            query = int((reach.reads != reach.band).any(1).int().argmax())
            read, due = int(reach.reads[query].sum()), int(reach.band[query].sum())
            seen = f"Query {query} reads {read} keys, where the window holds {due}."
            raise Violation(
                seen,
                "The window's width changes with the position.",
                reach.part,
                picture=picture(reach.band, reach.reads),
            )
        sizes = {size - 1, size} | ({size // 2, (size - 1) // 2} if reach.ahead else set()) if size else {reach.back}
        if reach.back not in ({profile.value("reach")} if profile.stated("reach") else sizes) or (
            reach.ahead and abs(reach.ahead - reach.back) > 1
        ):
            wanted = profile.value("reach") if profile.stated("reach") else max(sizes)
            expected = reach.band & (reach.distances.abs() <= wanted) | (reach.distances >= 0) & (
                reach.distances <= wanted
            )
            seen = f"With a window of {size}{when}, a query reads {reach.back} back and {reach.ahead} ahead."
            raise Violation(
                seen,
                f"The window is not the stated one, which reaches {wanted} back.",
                reach.part,
                picture=picture(expected, reach.reads),
            )
