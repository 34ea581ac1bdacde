"""residual.shape: the stream keeps its shape."""

from ..data.case import Case
from ..data.text import capitalised
from ..primitives.probing import trace_of
from ..primitives.stream import merges
from ..primitives.violation import Violation
from ..subject import Misshapen, Subject
from .needs import LAYERED
from .registry import Need, check

SQUEEZED = "An axis of size 1 is lost, as by a squeeze() that names no axis."
NO_PYRAMID = Need(lambda subject: subject.profile.value("input") != "image")  # its stages may merge patches


@check("residual.shape")
def keeps_shape(subject: Subject, case: Case) -> None:
    """A model may change the width, and so may a single head."""
    inputs = subject.draw(case, cross=bool(case.memory))
    try:
        out = subject(inputs)
    except Misshapen as error:
        cause = SQUEEZED if 1 in (case.batch, case.length) else ""
        raise Violation(f"{capitalised(str(error))}.", cause, part="") from None
    due = {"layer": inputs.x, "norm": inputs.x, "attention-function": inputs.values}.get(subject.kind)
    if due is not None and out.size(-1) != due.size(-1):
        raise Violation(f"An input of width {due.size(-1)} gave an output of width {out.size(-1)}.", part="")


@check("residual.shape", LAYERED, NO_PYRAMID, structural=True, supplement=True)
def layers_keep_shape(subject: Subject, case: Case) -> None:
    trace = trace_of(subject, case)
    totals = [merge.total for merge in merges(trace)]
    for span in trace.spans:
        if span.stacked and any(total in span for total in totals):
            given, returned = ([tuple(node.shape) for node in nodes] for nodes in (span.given, span.returned))
            if given and returned and not set(given) & set(returned):
                raise Violation(f"An input of shape {given[0]} gave {returned[0]}.", part=span.path)
