"""The three things that must agree: outputs, gradients, and what is decoded through a cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

import torch
from torch import Tensor

from ..checks.cache import schedules, stops
from ..data.case import Case
from ..data.comparison import SIDES
from ..primitives.agreement import compare
from ..primitives.draws import noise
from ..primitives.gradients import gradients
from ..primitives.recover import recovered_weights
from ..primitives.tolerance import floor, largest, response, widened
from ..primitives.violation import Violation, require
from ..subject import Inputs, Subject
from ..subject.caches import decode
from ..subject.inputs import spread
from .compiled import compiled
from .divergence import Divergence, GradientsDiffer, in_backward, in_cache, in_forward
from .pair import Group, Pair
from .ways import Way, causal_routes, ways

B_DIFFERS = "B differs from A at {place}"


@dataclass(frozen=True)
class Aspect:
    ways: Callable[[Pair], Sequence[Way]]  # the case's option picks one
    test: Callable[[Pair, Case, Way], None]
    locate: Callable[[Pair, Case, Way, Violation], Divergence]
    area: str = ""  # of the checks: a parameter of this area that cannot be driven leaves the aspect undecided
    most_cases: int | None = None  # below deep effort


def forward(pair: Pair, case: Case, way: Way) -> None:
    """The outputs agree at the real positions."""
    both, rows = way.inputs(pair, case)
    with pair.scaled(way.level):
        with compiled():
            outputs = [subject(inputs) for subject, inputs in pair.given(both)]
        _expect_same_outputs(pair, both, outputs, way.before(B_DIFFERS), rows)
    if pair.a.kind == "attention-function" and pair.precision.itemsize < 4:
        _expect_same_attention(pair, both, way, rows)


def backward(pair: Pair, case: Case, way: Way) -> None:
    """The gradients agree. Those nearest to the output come first, so that the first to differ is near the fault."""
    for label, subject in zip(SIDES, pair.subjects, strict=True):
        require(subject.facts.get("differentiable", True), f"{label} has no backward pass")
    both, rows = way.inputs(pair, case)
    groups = [group for group in reversed(pair.groups) if group.a[0].kind != "unused"]
    puller = GradientPuller(pair, case, rows, groups)
    with compiled():
        in_a, in_b = (puller.apart(side, pair.subjects[side], both[side]) for side in (0, 1))

    @cache
    def responses() -> list[tuple[Tensor, ...]]:
        moved = [response(pair.subjects[side], both[side], partial(puller.joined, side)) for side in (0, 1)]
        return [each.split([len(gradient) for gradient in in_a]) for each in moved]

    def rounding(index: int) -> float:
        return max(floor(torch.cat(in_a), pair.precision), _calmer(each[index] for each in responses()))

    names = [str(group.a[0]) for group in groups]
    names += [pair.a.convention.roles.get(role, role) for role in _float_inputs(both[0])]
    for index, name in enumerate(names):
        what = way.before(f"the gradients of `{name}` differ")
        try:
            compare(in_b[index], in_a[index], what, pair.precision, partial(rounding, index))
        except Violation as violation:
            if index < len(groups):
                raise GradientsDiffer(violation.seen, group=groups[index]) from None
            raise


def cached(pair: Pair, case: Case, way: Way) -> None:
    """What is decoded step by step agrees. A target without a cache gives its full pass."""
    caches = [subject.cache for subject in pair.subjects]
    require(any(caches), "neither has a cache")
    require(not pair.a.pooled, "they return one result per sample")
    require(way.routes or all(caches) or pair.a.kind == "position", "only one has a cache")
    require(case.length > 1, "one token leaves no step")
    both, _ = way.inputs(pair, case)
    ends = stops(case, _schedules(pair)[case.option])
    with compiled():
        outputs = [
            decode(subject.fresh(), inputs, ends) if subject.cache else subject(inputs)
            for subject, inputs in pair.given(both)
        ]
    steps = "+".join(str(stop - start) for start, stop in pairwise([0, *ends]))
    _expect_same_outputs(pair, both, outputs, f"decoded in steps of {steps}, {B_DIFFERS}", rows=None)


@dataclass(frozen=True)
class GradientPuller:
    """Finds either target's gradients in one order: those of each group of weights, then those of the float inputs."""

    pair: Pair
    case: Case
    rows: Tensor  # the outputs that get a gradient
    groups: list[Group]

    def apart(self, side: int, subject: Subject, inputs: Inputs) -> list[Tensor]:
        try:
            found = gradients(subject, inputs, lambda out: noise(out, self.case, 4) * spread(self.rows, out))
        except Violation as violation:
            raise replace(violation, seen=f"In {SIDES[side]}: {violation.seen}") from None
        by_name = {}
        for name, tensor in {**inputs.tensors(), **self.pair.matching.usages[side].weights}.items():
            gradient = found.get(name)
            by_name[name] = torch.zeros_like(tensor) if gradient is None else gradient
        ordered = []
        for group in self.groups:  # a weight that the other target ties has the sum of the gradients of its copies
            ordered.append(torch.stack([piece.of(by_name) for piece in dict.fromkeys(group[side])]).sum(0))
        ordered += [by_name[role] for role in _float_inputs(inputs)]
        return [gradient.flatten() for gradient in ordered]

    def joined(self, side: int, subject: Subject, inputs: Inputs) -> Tensor:
        return torch.cat(self.apart(side, subject, inputs))


def _float_inputs(inputs: Inputs) -> list[str]:
    return [role for role, tensor in inputs.tensors().items() if tensor.is_floating_point()]


def _expect_same_outputs(pair: Pair, both: list[Inputs], outputs: list[Tensor], what: str, rows: Tensor | None) -> None:
    def rounding() -> float:
        responses = [response(subject, inputs) for subject, inputs in pair.given(both)]
        if rows is not None:
            responses = [moved * spread(rows, moved) for moved in responses]
        if pair.a.profile.value("position") in ("rotary", "sinusoid"):  # an angle's error grows with its position
            return max(_calmer(responses), floor(outputs[0], torch.float32) * both[0].length / 4)
        return _calmer(responses)

    compare(outputs[1], outputs[0], what, pair.precision, rounding, rows)


def _expect_same_attention(pair: Pair, both: list[Inputs], way: Way, rows: Tensor) -> None:
    """In 16 bits one lost key in hundreds hides in the output's rounding, but not among weights that are all alike."""
    gentle = [replace(inputs, x=inputs.x / inputs.x.size(-1)) for inputs in both]
    with compiled():
        a, b = (widened(recovered_weights(subject, inputs)).transpose(1, 2) for subject, inputs in pair.given(gentle))
    top = a.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    what = way.before("the attention weights of {place}, as shares of its largest, differ")
    compare(b / top, a / top, what, pair.precision, lambda: 0.0, rows)


def _calmer(responses: Iterable[Tensor]) -> float:
    """The smaller response to rounding, so that an erratic target cannot widen its own tolerance. 0 is no response."""
    return min((size for size in map(largest, responses) if size), default=0.0)


def _schedules(pair: Pair) -> list[str]:
    """The ways to divide a sequence into steps that both accept."""
    return min((schedules(subject) for subject in pair.subjects), key=len)


def _backward_ways(pair: Pair) -> list[Way]:
    return [way for way in ways(pair) if way.level == 1]


def _cached_ways(pair: Pair) -> list[Way]:
    """The first causal way, once for each schedule, so that the case's option picks the schedule."""
    causal = next((routes for routes in causal_routes(pair) if routes), None)
    return [Way(routes=causal) for _ in _schedules(pair)]


ASPECTS = {
    "forward": Aspect(ways, forward, in_forward, area="mask"),
    "backward": Aspect(_backward_ways, backward, in_backward, most_cases=3),
    "cached": Aspect(_cached_ways, cached, in_cache, area="cache"),
}
