"""softmax: the weights are a distribution over the keys, at any size of score."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same, worst
from ..primitives.formula import expect_finite
from ..primitives.probing import precise, sites_in, sites_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import gain_to, with_scores
from ..primitives.sites import Site, between
from ..primitives.tolerance import MULTIPLE, gap
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Port, Subject
from .draws import dressed, noise, unmasked_or_ports
from .needs import INNER, PLAIN_FUNCTION, UNSEEN
from .oracle import EXTREME, extremes, oracle
from .registry import check, require


def expect_distribution(weights: Tensor, rows: Tensor, when: str = "") -> None:
    """`weights` has queries and keys as its last two axes. A weight is as exact as its logarithm."""
    allowed = (
        MULTIPLE * torch.finfo(weights.dtype).eps * (1 + math.log(weights.size(-1)) * (weights.dtype.itemsize >= 4))
    )
    sums = weights.double().sum(-1)
    errors = gap(sums, torch.ones_like(sums)).where(rows, 0.0)
    if errors.max() > allowed:
        total = sums[worst(errors)].item()
        over_queries = weights.size(-2) > 1 and gap(weights.double().sum(-2), torch.ones(1).to(sums)).max() < allowed
        cause = "The softmax runs over the queries, not the keys: it is the columns that sum to 1." * bool(over_queries)
        raise Violation(
            f"A query's weights sum to {total:.7g}{when}.",
            cause,
            numbers=(total, 1.0, allowed),
            vague=math.isnan(total),
        )
    if (lowest := weights.where(rows[..., None], 0.0).min().item()) < -allowed:
        raise Violation(f"A weight is {lowest:.3g}{when}.", numbers=(lowest, 0.0, allowed))


@check("softmax.rows-sum-to-one", PLAIN_FUNCTION, over=unmasked_or_ports)
def rows_sum_to_one(subject: Subject, case: Case, port: Port | None) -> None:
    inputs, _ = dressed(subject, case, port, flag=True)
    if port or inputs.causal:  # whether large hidden scores count is the masks' question
        inputs = replace(inputs, x=inputs.x / 4)
    rows = oracle(subject, inputs).rows[:, None]
    expect_distribution(recovered_weights(subject, inputs), rows, f" under `{port.name}`" if port else "")


def _expect_site_distribution(site: Site, when: str) -> None:
    if site.deferred:
        ones = site.trace.replay(site.context, {site.values: torch.ones_like(site.values.value)})
        weights = ones.reshape(-1, 1, 1)
    else:
        weights = site.matrix()
    if site.sink:
        weights = torch.cat([weights, (1 - weights.sum(-1, keepdim=True)).clamp(min=0)], dim=-1)
    rows = weights.nan_to_num().abs().sum(-1) > 0  # a row with no key to read holds zeros or NaN
    try:
        expect_distribution(weights, rows if rows.any() else ~rows, when)
    except Violation as violation:
        later = [
            node
            for node in between(site.trace, site.softmax, site.weights)
            if not torch.equal(node.value.sum(), site.softmax.value.sum())
        ]
        if (
            later
            and not violation.cause
            and gap(site.softmax.value.sum(-1), torch.ones(1).to(weights)).nan_to_num(0, 0).max() < 1e-3
        ):
            zeroed = bool(((site.weights.value == 0).sum() > (site.softmax.value == 0).sum()).item())
            cause = (
                "The mask is applied after the softmax"
                if zeroed
                else f"The weights go through `{later[0].name}` after the softmax"
            )
            raise site.violation(violation.seen, f"{cause}, and nothing normalises them again.", at=later[0]) from None
        raise site.violation(violation.seen, violation.cause or _wrong_axis(site)) from None


def _wrong_axis(site: Site) -> str:
    weights = site.weights.value
    ones = [
        axis for axis in range(weights.ndim) if weights.size(axis) > 1 and (weights.sum(axis) - 1).abs().max() < 1e-3
    ]
    shape = f"scores shaped {tuple(weights.shape)}"
    return f"The softmax runs over axis {ones[0]} of {shape}; the keys are axis {site.key_axis}." if ones else ""


def _single_tile(site: Site, found: list[Site]) -> bool:
    return not site.deferred or sum(other.context is site.context for other in found) == 1


@check("softmax.rows-sum-to-one", INNER, over=unmasked_or_ports, structural=True)
def inner_rows_sum_to_one(subject: Subject, case: Case, port: Port | None) -> None:
    subject = precise(subject)
    found = sites_in(subject, record(subject, dressed(subject, case, port)[0])) if port else sites_of(subject, case)
    plain = [site for site in found if not site.reweighted and _single_tile(site, found)]
    require(plain, "its weights are changed by learned numbers after the softmax")
    for site in plain:
        _expect_site_distribution(site, f" under `{port.name}`" if port else "")


@check("softmax.rows-sum-to-one", UNSEEN)
def equal_values_come_back(subject: Subject, case: Case) -> None:
    """Weights that sum to 1 return a value that all keys share, however many keys there are."""
    inputs = subject.draw(case).map(lambda t: t[:, :1].expand_as(t))
    fewer = inputs.span(0, subject.lengths.least)
    fewer = fewer.shorter_memory(subject.memory_lengths.least) if inputs.cross else fewer
    out = subject(inputs)
    what = "with equal tokens, adding more of them moved {place}"
    expect_same(subject, inputs, out, subject(fewer)[:, :1].expand_as(out), what)


@check("softmax.stable", PLAIN_FUNCTION)
def stable(subject: Subject, case: Case) -> None:
    for scores, inputs in extremes(subject, dressed(subject, case, None)[0]).items():
        out, expected = subject(inputs), oracle(subject, inputs)
        expect_finite(out, f"With scores {scores}", expected.rows)
        if subject.dtype.itemsize >= 4:
            expected.expect(subject, out, f"with scores {scores}, ")


@check("softmax.stable", INNER, structural=True)
def inner_stable(subject: Subject, case: Case) -> None:
    """Adding one number to all scores changes no weight, and scores far apart still give finite ones."""
    for site in sites_of(subject, case):
        raw, far = site.scores.node.value, gain_to(site, EXTREME)
        calm = site.context.value
        tiled = not _single_tile(site, sites_of(subject, case))
        sunk = site.sink or any(
            n.name == "logsumexp" and site.logits in n.parents for n in site.trace.nodes if n is not site.softmax
        )
        curved = sunk or tiled or any(node.name == "tanh" for node in site.path)
        for scores, changed in {
            "near 1000": raw + far,
            "near -1000": raw - far,
            "1000 apart": noise(raw, case).sign() * far,
        }.items():
            out = with_scores(site, changed, site.context)
            lost = (~out.isfinite() & calm.isfinite()).sum().item()
            drift = 0.0 if curved or "apart" in scores else gap(out, calm).nan_to_num(0, 0).max().item()
            if lost or drift > MULTIPLE * torch.finfo(raw.dtype).eps * EXTREME * site.values.value.abs().max():
                seen = (
                    f"{lost} outputs of the attention are not finite" if lost else f"its output is off by {drift:.2g}"
                )
                bare_exp = site.softmax.name != "softmax" and site.logits is site.softmax.parents[0]
                raise site.violation(
                    f"With scores {scores}, {seen}.", "exp is taken without subtracting each row's maximum." * bare_exp
                )


@check("softmax.stable", UNSEEN)
def finite_on_large_inputs(subject: Subject, case: Case) -> None:
    expect_finite(
        subject(subject.draw(case).map(lambda t: t * EXTREME**0.5 / 2)), "On inputs that give scores near 1000"
    )
