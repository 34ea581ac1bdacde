"""attention: the formula, and who reads whom."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same, worst
from ..primitives.dependence import everywhere, influence, positions
from ..primitives.formula import expect_formula
from ..primitives.probing import sites_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import logits_at, visible, with_scores
from ..primitives.sites import Site
from ..primitives.tolerance import largest
from ..primitives.violation import Violation, vaguely
from ..subject import Inputs, Port, Refused, Subject
from ..subject.routes import always_causal, must_read
from .draws import generator, holes
from .needs import ATTENDS, INNER, PLAIN_FUNCTION, SEQUENCE
from .oracle import oracle
from .registry import Need, check, require

UNORDERED = Need(
    "it has a position signal, or an order of its own",
    lambda s: (
        s.profile.value("position") == "none" and s.profile.value("pattern", "full") == "full" and not s.stream.tokens
    ),
)


def _masked(subject: Subject, case: Case, port: Port, inputs: Inputs) -> Inputs:
    allowed = holes(subject, inputs, case, port)[:, None].expand(-1, inputs.length, -1)
    if port.per_query:
        scattered = torch.rand(allowed.shape, generator=generator(case, 2)) > 0.3
        scattered |= torch.eye(*allowed.shape[1:], dtype=torch.bool)
        allowed = allowed & (scattered if port.per_sample else scattered[:1])
    return inputs.masked(port, allowed)


def _narrower_values(inputs: Inputs) -> Inputs:
    assert inputs.values is not None
    return replace(inputs, values=inputs.values[..., :-3])


def _options(subject: Subject, case: Case, cross: bool) -> Iterator[tuple[str, Callable[[Inputs], Inputs]]]:
    roles = subject.convention.roles
    for port in (port for port in subject.ports if port.memory == cross):
        yield f"`{port.name}`", partial(_masked, subject, case, port)
    if "causal" in roles and (not cross or case.length <= case.memory):
        yield "the causal flag", partial(replace, causal=True)
    if "weights" in roles:
        yield "weights returned", partial(replace, weights=True)
    if "scale" in roles:
        yield "scale=0.37", partial(replace, scale=0.37)
    if subject.profile.value("grouped") and case.heads in (4, 6):
        yield "two key heads", lambda inputs: inputs.grouped(2)
    if "D)" not in subject.convention.layout.axes and case.width > 4:
        yield "narrower values", _narrower_values


@check("attention.matches-reference", PLAIN_FUNCTION)
def matches_reference(subject: Subject, case: Case) -> None:
    """With no option, with each, and with each pair. A combination that the target refuses is a limit."""
    cross = bool(case.memory) and not (always_causal(subject) and case.length > case.memory)
    cross = cross and subject.profile.value("pattern", "full") == "full"
    plain, options = subject.draw(case, cross), list(_options(subject, case, cross))
    for chosen in itertools.chain.from_iterable(itertools.combinations(options, size) for size in range(3)):
        inputs = plain
        for _, apply in chosen:
            inputs = apply(inputs)
        with suppress(*[Refused] * bool(chosen)):
            out, usual = subject(inputs), oracle(subject, inputs)
            readings = [usual, oracle(subject, inputs, bottom_right=True)] if cross else [usual]
            if inputs.scale:  # as a factor, as a divisor, or on top of the usual factor
                factors = (inputs.scale, 1 / inputs.scale, inputs.scale * usual.scale, usual.scale / inputs.scale)
                readings = [replace(reading, scale=factor) for factor in factors for reading in readings]
            if not any(reading.agrees(subject, out) for reading in readings):
                try:
                    readings[0].expect(
                        subject, out, f"with {' and '.join(name for name, _ in chosen)}, " * bool(chosen)
                    )
                except Violation as violation:
                    violation.context = readings[0]
                    raise


@check("attention.matches-reference", INNER, structural=True)
def inner_matches_reference(subject: Subject, case: Case) -> None:
    """At each site, the weights are the softmax of a multiple of q.k plus terms that do not depend on it."""
    straight = [
        site
        for site in sites_of(subject, case)
        if not (site.deferred or site.reordered or site.sink or site.reweighted)
        and site.weights.value.numel() == site.scores.node.value.numel()
        and not any(node.name in ("tanh", "topk") for node in site.path)
    ]
    require(straight, "its scores go through a soft cap, a sink or tiles, which the reference does not follow")
    for site in straight:
        _expect_softmax_of_scores(site)


def _expect_softmax_of_scores(site: Site) -> None:
    shape, axis = site.weights.value.shape, site.key_axis
    raw, flat, unit = (t.reshape(shape) for t in (site.scores.node.value, logits_at(site, 0.0), logits_at(site, 1.0)))
    slope = (unit - flat).where(visible(flat), 0.0)
    weighted = with_scores(site, torch.zeros_like(site.scores.node.value)).sum(axis, keepdim=True) > 0
    rows = visible(flat).any(axis, keepdim=True) & weighted
    size = (1 + largest(flat.where(visible(flat), 0.0))) * (1 + largest(raw))

    def formula(dtype: torch.dtype) -> Tensor:
        return ((flat.to(dtype) + slope.to(dtype) * raw.to(dtype)) * site.log_base).softmax(axis)

    try:
        expect_formula(site.weights.value, formula, "a weight differs from the scores' softmax", raw.dtype, rows, size)
    except Violation as violation:
        steps = [node.name for node in site.path if node.name in ("softmax", "relu", "abs", "exp", "sigmoid", "clamp")]
        cause = f"The scores go through {', then '.join(steps)}." if len(steps) > 1 else ""
        raise site.violation(violation.seen, cause) from None


@check("attention.permutation", ATTENDS, SEQUENCE, UNORDERED)
def permutation(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=bool(case.memory))
    ordered = always_causal(subject) or subject.lengths.least == subject.lengths.most
    require(not ordered or (inputs.cross and not subject.bare), "it is causal")
    out = subject(inputs)
    for memory in [True] * inputs.cross + [False] * (not ordered):
        order = torch.randperm(inputs.length_of(memory), generator=generator(case)).roll(1)
        shuffled = subject(inputs.reordered(order, memory))
        what = f"shuffling the {'keys and values' if memory else 'tokens'} changed {{place}}"
        with vaguely():
            expect_same(subject, inputs, shuffled, out if memory else out[:, order], what)
    influence(
        subject, inputs, everywhere(inputs, inputs.cross), "changing every token", inputs.cross, out
    ).expect_moved(everywhere(inputs))


@check("attention.reaches-all", PLAIN_FUNCTION)
def every_key_has_weight(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    weights = recovered_weights(subject, replace(inputs, x=inputs.x / case.width))
    require(weights.isfinite().all(), "its weights are not finite")
    unread = must_read(subject, case.length, always_causal(subject)) & ~(weights > 0).any(1).cpu()
    if unread.any():
        _, query, key = worst(unread.int())
        raise Violation(f"Query {query} gives key {key} of {case.length} no weight.", part="", context=unread[0])


@check("attention.reaches-all", ATTENDS)
def reaches_all(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=bool(case.memory) and not always_causal(subject))
    before = subject(inputs)
    for memory in [True] * inputs.cross + [False] * (not (inputs.cross and subject.bare)):
        keys = inputs.length_of(memory)
        for key in {0, keys - 1}:
            rows = (
                everywhere(inputs)
                if memory
                else must_read(subject, keys, always_causal(subject))[:, key].expand(case.batch, -1)
            )
            if not (memory and subject.profile.value("pattern", "full") != "full"):
                what = f"changing {'memory position' if memory else 'token'} {key}"
                influence(subject, inputs, positions(inputs, memory) == key, what, memory, before).expect_moved(rows)
