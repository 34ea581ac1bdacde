"""attention.permutation and attention.reaches-all: who reads whom."""

from dataclasses import replace

import torch

from ..data.case import Case
from ..primitives.agreement import expect_same, worst
from ..primitives.dependence import everywhere, influence, positions
from ..primitives.draws import generator
from ..primitives.recover import recovered_weights
from ..primitives.violation import Violation, noting, require
from ..subject import Subject
from ..subject.routes import always_causal, full_pattern, must_read
from .needs import ATTENDS, PER_POSITION, PLAIN_FUNCTION
from .registry import Need, check


def _unordered(subject: Subject) -> bool:
    return subject.profile.value("position") == "none" and full_pattern(subject) and not subject.stream.tokens


UNORDERED = Need(_unordered, "it has a position signal, or an order of its own")


@check("attention.permutation", ATTENDS, PER_POSITION, UNORDERED)
def permutation(subject: Subject, case: Case) -> None:
    """Shuffling the memory changes nothing, and shuffling the tokens shuffles the output."""
    inputs = subject.draw(case, cross=bool(case.memory))
    ordered = always_causal(subject) or subject.lengths.fixed
    require(not ordered or (inputs.cross and not subject.bare), "it is causal")
    out = subject(inputs)
    for memory in [True] if ordered else reversed(inputs.sides):
        order = torch.randperm(inputs.length_of(memory), generator=generator(case)).roll(1)
        shuffled = subject(inputs.reordered(order, memory))
        what = f"shuffling the {'keys and values' if memory else 'tokens'} changed {{place}}"
        with noting(vague=True):
            expect_same(subject, inputs, shuffled, out if memory else out[:, order], what)
    control = influence(subject, inputs, everywhere(inputs, inputs.cross), "changing every token", inputs.cross, out)
    control.expect_moved(everywhere(inputs))


@check("attention.reaches-all", PLAIN_FUNCTION)
def every_key_has_weight(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    weights = recovered_weights(subject, replace(inputs, x=inputs.x / case.width))
    require(weights.isfinite().all(), "its weights are not finite")
    unread = must_read(subject, case.length, always_causal(subject)) & ~(weights > 0).any(1).cpu()
    if unread.any():
        _, query, key = worst(unread.int())
        raise Violation(f"Query {query} gives key {key} of {case.length} no weight.", part="")


@check("attention.reaches-all", ATTENDS)
def reaches_all(subject: Subject, case: Case) -> None:
    """The first and the last key move every output that is meant to read them."""
    inputs = subject.draw(case, cross=bool(case.memory) and not always_causal(subject))
    readers = {}  # by sequence: (queries, keys)
    if inputs.cross and full_pattern(subject):
        readers[True] = torch.ones(inputs.length, inputs.length_of(True), dtype=torch.bool)
    if not (inputs.cross and subject.bare):
        readers[False] = must_read(subject, inputs.length, always_causal(subject))
    require(readers, "over a second sequence, its pattern is a convention")
    before = subject(inputs)
    for memory, reads in readers.items():
        for key in sorted({0, reads.size(1) - 1}):
            what = f"changing {'memory position' if memory else 'token'} {key}"
            moved = influence(subject, inputs, positions(inputs, memory) == key, what, memory, before)
            with noting(context="memory" if memory else None):
                moved.expect_moved(reads[:, key].expand(case.batch, -1))
