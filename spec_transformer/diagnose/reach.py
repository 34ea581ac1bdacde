"""Why attention reads too little."""

import torch
from torch import Tensor

from ..primitives.dependence import picture, strengths
from ..primitives.oracle import is_plain_function
from ..primitives.recover import recovered_weights
from ..subject import Inputs, Subject
from ..subject.routes import always_causal, distances, made_causal, must_read
from .failure import LONGEST, Failure


def observed(subject: Subject, inputs: Inputs) -> Tensor:
    """(queries, keys): how strongly each is read."""
    if is_plain_function(subject):
        return recovered_weights(subject, inputs).nan_to_num(1.0).abs().amax((0, 1)).cpu()
    return strengths(subject, inputs).amax(0)


def unread(failure: Failure) -> None:
    subject, case, route = failure.subject, failure.case, failure.way
    if case.length > LONGEST or subject.pooled or failure.violation.context == "memory":
        return
    inputs = subject.draw(case) if route is None else made_causal(subject, subject.draw(case), route)
    expected = must_read(subject, case.length, causal=route is not None or always_causal(subject))
    reads = observed(subject, inputs) > 0
    if failure.drawable:
        failure.violation.picture = picture(expected | reads, reads)
    if case.length > 1:
        failure.violation.cause = _shape_of_gap(expected, reads)


def _shape_of_gap(expected: Tensor, reads: Tensor) -> str:
    length, missing = len(reads), expected & ~reads
    lost = (~reads.any(0)).nonzero().flatten().tolist()
    if not reads.any():
        return "The output does not depend on the input."
    if lost and lost[0] > 3 and lost == list(range(lost[0], length)):
        return f"Keys from {lost[0]} on are never read: the last, partly filled tile is dropped."
    if torch.equal(reads, distances(length) == 0):
        return "No position reads any other."
    if not missing.any():
        return ""
    if torch.equal(missing, expected.triu(1)):
        return "It is causal, and is stated not to be."
    apart = distances(length).abs()
    window = int(apart[missing].min())
    if torch.equal(missing, expected & (apart >= window)):
        return f"It reads only {window - 1} positions away. If that is meant, say --declare window={window}."
    return ""
