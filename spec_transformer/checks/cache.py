"""cache: decoding step by step gives the full pass."""

from itertools import pairwise

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere
from ..primitives.violation import Inapplicable, Violation, because, require
from ..subject import Inputs, Refused, Subject
from ..subject.caches import Decoder, decode
from ..subject.routes import causal_if_possible, routes
from .needs import CACHED, PER_POSITION
from .registry import check

MOST_STEPS = 5
SURVIVES = "Something of the earlier sequence survives the reset, or is shared between caches."


def schedules(subject: Subject) -> list[str]:
    """Steps of a single token, and longer ones where the target takes them."""
    return ["single"] if subject.cache and subject.cache.single_steps else ["single", "longer"]


def stops(case: Case, schedule: str) -> list[int]:
    """Where the prefill and each step end."""
    if schedule == "single":
        prefill = max(1, min(case.split, case.length - 1), case.length - MOST_STEPS)
        return list(range(prefill, case.length + 1))
    prefill = min(case.split, case.length - 2)
    return sorted({max(1, prefill), min(prefill + 2, case.length), case.length})


def _full_pass(subject: Subject, inputs: Inputs, ends: list[int]) -> Tensor:
    """Where attention is not causal, each step is compared with a pass over all tokens so far."""
    if routes(subject) or subject.kind == "position":
        return subject(inputs)
    require(subject.bare, "it is not causal")
    return torch.cat([subject(inputs.span(0, end))[:, start:] for start, end in pairwise([0, *ends])], dim=1)


@check("cache.matches-full", CACHED, PER_POSITION, over=schedules)
def matches_full(subject: Subject, case: Case, schedule: str) -> None:
    """A crash on a step is a finding, once the prefill has run."""
    require(case.length > 1, "one token leaves no step")
    inputs, ends = causal_if_possible(subject, subject.draw(case)), stops(case, schedule)
    want, decoder = _full_pass(subject, inputs, ends), Decoder(subject.fresh(), inputs)
    steps = [decoder.step(ends[0])]
    for start, end in pairwise(ends):
        try:
            steps.append(decoder.step(end))
        except Refused as error:
            seen = f"A step of {end - start} after {start} cached tokens raised {error}"
            raise Violation(seen, part="", context=error) from error
    what = f"decoding in steps of {'+'.join(str(step.size(1)) for step in steps)}, {{place}} left the full pass"
    expect_same(subject, inputs, torch.cat(steps, dim=1), want, what)


@check("cache.isolated", CACHED, PER_POSITION, most=2)
def isolated(subject: Subject, case: Case) -> None:
    """A target that has decoded a longer sequence before decodes as a new one does."""
    require(subject.cache and subject.cache.reusable, "its cache cannot be reset")
    require(case.length > 2, "one step leaves nothing behind")
    inputs = earlier = causal_if_possible(subject, subject.draw(case))
    for memory in inputs.sides:
        earlier = subject.redraw(earlier, everywhere(inputs, memory), memory)
    inputs, ends, used = inputs.span(0, case.length - 1), [case.length - 2, case.length - 1], subject.fresh()
    try:
        want = decode(subject.fresh(), inputs, ends)
        decode(used, earlier, [case.length - 1, case.length])
    except Refused as error:
        raise Inapplicable("its cache fails on a first sequence") from error
    try:
        got = decode(used, inputs, ends)
    except Refused as error:
        raise Violation(f"Decoding a second sequence raised {error}", SURVIVES, part="") from error
    with because(SURVIVES):
        expect_same(subject, inputs, got, want, "having decoded another sequence before moved {place}")
