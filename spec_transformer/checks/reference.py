"""attention.matches-reference: the output is softmax(scores) V, under every option and pair of options."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.draws import generator, holes
from ..primitives.formula import expect_formula
from ..primitives.oracle import Oracle, oracle
from ..primitives.probing import computed_in_torch, sites_of
from ..primitives.scores import visible
from ..primitives.sites import Site
from ..primitives.tolerance import largest
from ..primitives.violation import Violation, noting, required
from ..subject import Inputs, Port, Refused, Subject
from ..subject.routes import always_causal, full_pattern
from .needs import PLAIN_FUNCTION, VISIBLE_SOFTMAX
from .registry import check

Option = tuple[str, Callable[[Inputs], Inputs]]
ODD_SCALE = 0.37  # no default, and unlike its own inverse


@check("attention.matches-reference", PLAIN_FUNCTION)
def matches_reference(subject: Subject, case: Case) -> None:
    """A combination of options that the target refuses is a limit."""
    too_few_keys = always_causal(subject) and case.length > case.memory
    plain = subject.draw(case, cross=bool(case.memory) and full_pattern(subject) and not too_few_keys)
    _expect_reference(subject, plain, "")
    options = list(_options(subject, case, plain.cross))
    for chosen in [*itertools.combinations(options, 1), *itertools.combinations(options, 2)]:
        inputs = plain
        for _, apply in chosen:
            inputs = apply(inputs)
        with suppress(Refused):
            _expect_reference(subject, inputs, f"with {' and '.join(name for name, _ in chosen)}, ")


def _expect_reference(subject: Subject, inputs: Inputs, when: str) -> None:
    out = subject(inputs)
    if not any(reading.agrees(subject, out) for reading in _readings(subject, inputs)):
        usual = next(_readings(subject, inputs))
        with noting(context=usual):
            usual.expect(subject, out, when)


def _readings(subject: Subject, inputs: Inputs) -> Iterator[Oracle]:
    """What the arguments can mean. A scale may be a factor or a divisor, and may come on top of the usual one."""
    for bottom_right in (False, True) if inputs.cross else (False,):
        reading, given = oracle(subject, inputs, bottom_right), inputs.scale
        factors = [given, 1 / given, reading.scale * given, reading.scale / given] if given else [reading.scale]
        yield from (replace(reading, scale=factor) for factor in factors)


def _options(subject: Subject, case: Case, cross: bool) -> Iterator[Option]:
    for port in subject.ports:
        if port.memory == cross:
            yield str(port), partial(_masked, subject, case, port)
    if subject.takes("causal") and (not cross or case.length <= case.memory):
        yield "the causal flag", partial(replace, causal=True)
    if subject.takes("weights"):
        yield "weights returned", partial(replace, weights=True)
    if subject.takes("scale"):
        yield f"scale={ODD_SCALE}", partial(replace, scale=ODD_SCALE)
    if subject.profile.value("grouped") and case.heads in (4, 6):
        yield "two key heads", lambda inputs: inputs.grouped(2)
    if "(HD)" not in subject.convention.layout.axes and case.width > 4:
        yield "narrower values", lambda inputs: replace(inputs, values=inputs.tensors()["values"][..., :-3])


def _masked(subject: Subject, case: Case, port: Port, inputs: Inputs) -> Inputs:
    """With padding, and where the port can say so, with other keys hidden from each query."""
    allowed = holes(subject, inputs, case, port)[:, None].expand(-1, inputs.length, -1)
    if port.per_query:
        scattered = torch.rand(allowed.shape, generator=generator(case, 2)) > 0.3
        scattered |= torch.eye(*allowed.shape[1:], dtype=torch.bool)
        allowed = allowed & (scattered if port.per_sample else scattered[:1])
    return inputs.masked(port, allowed)


@check("attention.matches-reference", VISIBLE_SOFTMAX, structural=True)
def inner_matches_reference(subject: Subject, case: Case) -> None:
    """At each site, the weights are the softmax of a multiple of q.k plus terms that do not depend on it."""
    lacking = "its scores go through a soft cap, a sink or tiles, which the reference does not follow"
    for site in required(list(filter(_is_straight, computed_in_torch(sites_of(subject, case)))), lacking):
        try:
            _expect_softmax_of_scores(site)
        except Violation as violation:
            steps = [node.name for node in site.path if node.does("activation")]
            cause = f"The scores go through {', then '.join(steps)}." if len(steps) > 1 else ""
            raise site.violation(violation.seen, cause) from None


def _is_straight(site: Site) -> bool:
    varied = site.deferred or site.transposed or site.sink or site.reweighted or site.capped
    sparse = any(node.does("selection") for node in site.path)
    return not (varied or sparse) and site.weights.value.numel() == site.scores.node.value.numel()


def _expect_softmax_of_scores(site: Site) -> None:
    shape, axis = site.weights.shape, site.key_axis
    raw, offset = site.scores.node.value.reshape(shape), site.logits_at(0.0).reshape(shape)
    shown = visible(offset)
    slope = (site.logits_at(1.0).reshape(shape) - offset).where(shown, 0.0)
    rows = shown.any(axis, keepdim=True) & (site.with_scores(0.0).sum(axis, keepdim=True) > 0)
    magnitude = (1 + largest(offset.where(shown, 0.0))) * (1 + largest(raw))

    def formula(dtype: torch.dtype) -> Tensor:
        base, gain, products = (t.cpu().to(dtype) for t in (offset, slope, raw))
        return ((base + gain * products) * site.log_base).softmax(axis)

    expect_formula(site.weights.value, formula, "a weight differs from the scores' softmax", raw.dtype, rows, magnitude)
