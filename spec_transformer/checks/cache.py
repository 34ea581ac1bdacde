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
from .needs import CACHED
from .registry import Need, check

MOST_STEPS = 5
SURVIVES = "Something of the earlier sequence survives the reset, or is shared between caches."

DECODES = Need(lambda subject: subject.last_only or not subject.pooled, "it returns one result per sample")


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


def _full_pass(subject: Subject, inputs: Inputs, ends: list[int]) -> list[Tensor]:
    """What each step is due to give. A target that is not causal, or returns one position, is run on each prefix."""
    spans = list(pairwise([0, *ends]))
    if subject.last_only:
        return [subject(inputs.span(0, end)) for end in ends]
    if routes(subject) or subject.kind == "position":
        out = subject(inputs)
        return [out[:, start:end] for start, end in spans]
    require(subject.bare, "it is not causal")
    return [subject(inputs.span(0, end))[:, start:] for start, end in spans]


@check("cache.matches-full", CACHED, DECODES, over=schedules)
def matches_full(subject: Subject, case: Case, schedule: str) -> None:
    """A crash on a step is a finding, once the prefill has run."""
    require(case.length > 1, "one token leaves no step")
    inputs, ends = causal_if_possible(subject, subject.draw(case)), stops(case, schedule)
    due, decoder = _full_pass(subject, inputs, ends), Decoder(subject.fresh(), inputs)
    steps = [decoder.step(ends[0])]
    for start, end in pairwise(ends):
        try:
            steps.append(decoder.step(end))
        except Refused as error:
            seen = f"A step of {end - start} after {start} cached tokens raised {error}"
            raise Violation(seen, part="", context=error) from error
    sizes = "+".join(str(end - start) for start, end in pairwise([0, *ends]))
    what = f"decoding in steps of {sizes}, {{place}} left the full pass"
    want = [full[:, -step.size(1) :] for full, step in zip(due, steps, strict=True)]
    expect_same(subject, inputs, torch.cat(steps, dim=1), torch.cat(want, dim=1), what)


@check("cache.isolated", CACHED, DECODES, most=2)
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
