"""The three things that must agree: outputs, gradients, and what is decoded through a cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from ..checks.cache import schedules, stops
from ..checks.draws import noise
from ..checks.grad import gradients
from ..checks.registry import require
from ..data.case import Case
from ..data.comparison import SIDES
from ..primitives.agreement import compare
from ..primitives.recover import recovered_weights
from ..primitives.tolerance import floor, largest, response
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.caches import decode
from ..subject.inputs import spread
from .compiled import compiled
from .divergence import Parts, in_cache, in_forward, of_weights
from .pair import Pair
from .ways import Way, causal_routes, ways


@dataclass(frozen=True)
class Aspect:
    ways: Callable[[Pair], Sequence[Way]]  # the case's option picks one
    test: Callable[[Pair, Case, Way], None]
    locate: Callable[[Pair, Case, Way, Violation], Parts]
    area: str = ""  # of the checks: a parameter of this area that cannot be driven leaves the aspect undecided
    most: int | None = None  # cases, below deep effort


def forward(pair: Pair, case: Case, way: Way) -> None:
    both, rows = way.inputs(pair, case)
    with pair.scaled(way.level):
        with compiled():
            outs = [subject(inputs) for subject, inputs in zip(pair.subjects, both, strict=True)]
        _expect_agreement(pair, both, outs, f"{way}B differs from A at {{place}}", rows)
    if pair.subjects[0].kind == "attention-function" and pair.precision.itemsize < 4:
        _expect_same_weights(pair, both, way, rows)


def _expect_same_weights(pair: Pair, both: list[Inputs], way: Way, rows: Tensor) -> None:
    """In 16 bits one lost key in hundreds hides in the output's rounding, but not among weights that are all alike."""
    gentle = [replace(inputs, x=inputs.x / inputs.x.size(-1)) for inputs in both]
    with compiled():
        a, b = (recovered_weights(*each).transpose(1, 2).double() for each in zip(pair.subjects, gentle, strict=True))
    top = a.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    what = f"{way}the attention weights of {{place}}, as shares of its largest, differ"
    compare(b / top, a / top, what, pair.precision, lambda: 0.0, rows)


def _expect_agreement(pair: Pair, both: list[Inputs], outs: list[Tensor], what: str, rows: Tensor | None) -> None:
    def rounding() -> float:
        moved = [response(subject, inputs) for subject, inputs in zip(pair.subjects, both, strict=True)]
        periodic = pair.subjects[0].profile.value("position") in ("rotary", "sinusoid")
        angles = floor(outs[0], torch.float32) * both[0].length / 4 * periodic
        return max(angles, _calmer([each if rows is None else each * spread(rows, each) for each in moved]))

    compare(outs[1], outs[0], what, pair.precision, rounding, rows)


def _calmer(responses: list[Tensor]) -> float:
    """The smaller response to rounding, so that an erratic target cannot widen its own tolerance."""
    return min((size for size in map(largest, responses) if size), default=0.0)


def backward(pair: Pair, case: Case, way: Way) -> None:
    """From the output backwards, so that the first gradient that differs is the nearest to the fault."""
    for side, subject in zip(SIDES, pair.subjects, strict=True):
        require(subject.facts.get("differentiable", True), f"{side} has no backward pass")
    both, rows = way.inputs(pair, case)
    groups = [group for group in reversed(pair.groups) if group[0][0].sort != "unused"]
    floats = [name for name, tensor in both[0].tensors().items() if tensor.is_floating_point()]

    def pulled(side: int, subject: Subject, inputs: Inputs) -> list[Tensor]:
        try:
            found = gradients(subject, inputs, lambda out: noise(out, case, 4) * spread(rows, out))
        except Violation as violation:
            raise replace(violation, seen=f"In {SIDES[side]}: {violation.seen}", context=None) from None
        held = {**inputs.tensors(), **pair.matching.usages[side].weights}
        grads = {name: torch.zeros_like(t) if (grad := found.get(name)) is None else grad for name, t in held.items()}
        summed = [torch.stack([piece.of(grads) for piece in dict.fromkeys(group[side])]).sum(0) for group in groups]
        return [grad.flatten() for grad in (*summed, *(grads[name] for name in floats))]

    def joined(side: int, subject: Subject, inputs: Inputs) -> Tensor:
        return torch.cat(pulled(side, subject, inputs))

    with compiled():
        a, b = (pulled(side, pair.subjects[side], both[side]) for side in (0, 1))

    @cache
    def responses() -> list[tuple[Tensor, ...]]:
        moved = [response(pair.subjects[side], both[side], partial(joined, side)) for side in (0, 1)]
        return list(zip(*(each.split([len(grad) for grad in a]) for each in moved), strict=True))

    def rounding(index: int) -> float:
        return max(floor(torch.cat(a), pair.precision), _calmer(list(responses()[index])))

    roles = pair.subjects[0].convention.roles
    names = [str(group[0][0]) for group in groups] + [roles.get(name, name) for name in floats]
    for index, name in enumerate(names):
        try:
            what = f"{way}the gradients of `{name}` differ"
            compare(b[index], a[index], what, pair.precision, partial(rounding, index))
        except Violation as violation:
            violation.context = groups[index] if index < len(groups) else None
            raise


def cached(pair: Pair, case: Case, way: Way) -> None:
    """A target without a cache gives its full pass."""
    caches = [subject.cache for subject in pair.subjects]
    require(any(caches), "neither has a cache")
    require(not pair.subjects[0].pooled, "they return one result per sample")
    require(way.routes or all(caches) or pair.subjects[0].kind == "position", "only one has a cache")
    require(case.length > 1, "one token leaves no step")
    both, _ = way.inputs(pair, case)
    ends = stops(case, _schedules(pair)[case.option])
    with compiled():
        outs = [
            decode(subject.fresh(), inputs, ends) if subject.cache else subject(inputs)
            for subject, inputs in zip(pair.subjects, both, strict=True)
        ]
    sizes = "+".join(str(stop - start) for start, stop in zip([0, *ends], ends, strict=False))
    _expect_agreement(pair, both, outs, f"decoded in steps of {sizes}, B differs from A at {{place}}", None)


def _schedules(pair: Pair) -> list[str]:
    return min((schedules(subject) for subject in pair.subjects), key=len)


def _decoding(pair: Pair) -> list[Way]:
    return [Way(routes=next(filter(None, causal_routes(pair)), None))] * len(_schedules(pair))


ASPECTS = {
    "forward": Aspect(ways, forward, in_forward, "mask"),
    "backward": Aspect(lambda pair: [way for way in ways(pair) if way.level == 1], backward, of_weights, most=3),
    "cached": Aspect(_decoding, cached, in_cache, "cache"),
}
