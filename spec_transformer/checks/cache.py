"""cache: decoding step by step gives the full pass."""

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import compare
from ..primitives.tolerance import largest, response
from ..primitives.violation import Violation
from ..subject import Inputs, Refused, Subject
from ..subject.caches import Decoder, decode
from ..subject.routes import made_causal, routes
from .needs import CACHED, SEQUENCE
from .registry import check, require

MOST_STEPS = 5


def schedules(subject: Subject) -> list[str]:
    return ["single"] if subject.cache and subject.cache.single_steps else ["single", "longer"]


def stops(case: Case, schedule: str) -> list[int]:
    """Where the prefill and each step end."""
    if schedule == "single":
        return list(range(max(1, min(case.split, case.length - 1), case.length - MOST_STEPS), case.length + 1))
    first = min(case.split, case.length - 2)
    return sorted({max(1, first), min(first + 2, case.length), case.length})


def decoding_inputs(subject: Subject, case: Case) -> Inputs:
    inputs = subject.draw(case)
    return made_causal(subject, inputs, routes(subject)[0]) if routes(subject) else inputs


def full_pass(subject: Subject, inputs: Inputs, ends: list[int]) -> Tensor:
    """Where attention is not causal, each step is compared with a pass over all tokens so far."""
    if routes(subject) or subject.kind == "position":
        return subject(inputs)
    require(subject.bare, "it is not causal")
    return torch.cat([subject(inputs.span(0, end))[:, start:] for start, end in zip([0, *ends], ends, strict=False)], 1)


def expect_decoded(subject: Subject, inputs: Inputs, got: Tensor, want: Tensor, what: str) -> None:
    def noise() -> float:
        return largest(response(subject, inputs))

    compare(got, want, what, subject.dtype, noise)


@check("cache.matches-full", CACHED, SEQUENCE, over=schedules)
def matches_full(subject: Subject, case: Case, schedule: str) -> None:
    require(case.length > 1, "one token leaves no step")
    inputs, ends = decoding_inputs(subject, case), stops(case, schedule)
    want, decoder = full_pass(subject, inputs, ends), Decoder(subject.fresh(), inputs)
    steps = [decoder.step(ends[0])]
    for end in ends[1:]:
        try:
            steps.append(decoder.step(end))
        except Refused as error:
            seen = f"A step of {end - decoder.position} after {decoder.position} cached tokens raised {error}"
            raise Violation(seen, part="", context=error) from error
    sizes = "+".join(str(step.size(1)) for step in steps)
    expect_decoded(
        subject, inputs, torch.cat(steps, dim=1), want, f"decoding in steps of {sizes}, {{place}} left the full pass"
    )


@check("cache.isolated", CACHED, SEQUENCE, most=2)
def isolated(subject: Subject, case: Case) -> None:
    require(subject.cache and subject.cache.reusable, "its cache cannot be reset")
    require(case.length > 2, "one step leaves nothing behind")
    inputs = decoding_inputs(subject, case)
    earlier = subject.redraw(inputs, torch.ones(case.batch, case.length, dtype=torch.bool))
    earlier = subject.redraw(earlier, torch.ones(case.batch, inputs.length_of(True), dtype=torch.bool), memory=True)
    inputs, ends = inputs.span(0, case.length - 1), [case.length - 2, case.length - 1]
    used = subject.fresh()
    try:
        want = decode(subject.fresh(), inputs, ends)
        decode(used, earlier, [case.length - 1, case.length])
    except Refused:
        require(False, "its cache fails on a first sequence")
    cause = "Something of the earlier sequence survives the reset, or is shared between caches."
    try:
        expect_decoded(
            subject, inputs, decode(used, inputs, ends), want, "having decoded another sequence before moved {place}"
        )
    except Refused as error:
        raise Violation(f"Decoding a second sequence raised {error}", cause, part="") from error
    except Violation as violation:
        violation.cause = cause
        raise
