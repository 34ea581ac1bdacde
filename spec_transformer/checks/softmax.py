"""softmax: the weights are a distribution over the keys, at any size of score."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same, worst
from ..primitives.draws import noise, usual_inputs
from ..primitives.formula import expect_finite
from ..primitives.oracle import EXTREME, extremes, oracle
from ..primitives.probing import computed_in_torch, fullest_trace, precise, sites_in, sites_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import gain_to
from ..primitives.sites import Site
from ..primitives.tolerance import MULTIPLE, finite_gap, gap, largest, widened
from ..primitives.trace import record
from ..primitives.unweighted import without_softmax
from ..primitives.violation import Violation, noting, required
from ..subject import Port, Subject
from ..subject.modules import type_name
from .needs import HIDDEN_SOFTMAX, PLAIN_FUNCTION, VISIBLE_SOFTMAX, unmasked_or_ports
from .registry import Need, check

UNSHIFTED = "exp is taken without subtracting each row's maximum."
MEANT_TO_HAVE_SOFTMAX = Need(
    lambda subject: (
        subject.layered and not (subject.profile.stated("weights") and subject.profile.value("weights") == "other")
    )
)


@check("softmax.rows-sum-to-one", PLAIN_FUNCTION, over=unmasked_or_ports)
def rows_sum_to_one(subject: Subject, case: Case, port: Port | None) -> None:
    inputs, _ = usual_inputs(subject, case, port, flag=True)
    if port or inputs.causal:  # whether large hidden scores count is the masks' question
        inputs = replace(inputs, x=inputs.x / 4)
    weights = recovered_weights(subject, inputs)
    weights = weights.to(subject.precision) if subject.tf32 else weights
    _expect_distribution(weights, oracle(subject, inputs).rows[:, None], port)


@check("softmax.rows-sum-to-one", VISIBLE_SOFTMAX, over=unmasked_or_ports, structural=True)
def inner_rows_sum_to_one(subject: Subject, case: Case, port: Port | None) -> None:
    subject = precise(subject)
    sites = (
        sites_in(subject, record(subject, usual_inputs(subject, case, port)[0])) if port else sites_of(subject, case)
    )
    sites = computed_in_torch(sites)
    plain = [site for site in sites if not _is_tile(site, sites) and (not site.reweighted or _only_gated(site))]
    for site in required(plain, "its weights are changed by learned numbers after the softmax"):
        weights = _all_weights(site)
        rows = weights.nan_to_num().any(-1).cpu()  # a row with no key to read holds zeros or NaN
        try:
            _expect_distribution(weights, rows if rows.any() else ~rows, port)
        except Violation as violation:
            raise _placed(site, violation) from None


@check("softmax.rows-sum-to-one", MEANT_TO_HAVE_SOFTMAX, structural=True, supplement=True)
def softmax_is_there(subject: Subject, case: Case) -> None:
    """State-space and kernel mixers multiply activations too, and put a decay or a feature map in between."""
    trace = fullest_trace(subject, case)
    for scores in without_softmax(trace) if trace else []:
        if not says("kernelised", type_name(subject.modules.get(scores.module, subject.obj))):
            cause = "There is no softmax. If that is meant, say --declare weights=other."
            seen = "The products of queries and keys weigh the values as they are."
            raise Violation(seen, cause, scores.module, scores.where, root=True)


@check("softmax.rows-sum-to-one", HIDDEN_SOFTMAX)
def equal_values_come_back(subject: Subject, case: Case) -> None:
    """Weights that sum to 1 return a value that all keys share, however many keys there are."""
    inputs = subject.draw(case).repeating_first_token()
    fewer = inputs.span(0, subject.lengths.least)
    fewer = fewer.shorter_memory(subject.memory_lengths.least) if inputs.cross else fewer
    out = subject(inputs)
    what = "with equal tokens, adding more of them moved {place}"
    expect_same(subject, inputs, out, subject(fewer)[:, :1].expand_as(out), what)


def _expect_distribution(weights: Tensor, rows: Tensor, port: Port | None) -> None:
    """`weights` has queries and keys as its last two axes."""
    when, allowed = f" under {port}" if port else "", MULTIPLE * torch.finfo(weights.dtype).eps
    if weights.dtype.itemsize >= 4:  # a weight is as exact as its logarithm, which 16-bit code takes in float32
        allowed *= 1 + math.log(weights.size(-1))
    errors = _off_one(weights, -1).where(rows, 0.0)
    if errors.max() > allowed:
        total = widened(weights[worst(errors)]).sum().item()
        by_columns = weights.size(-2) > 1 and _off_one(weights, -2).max() < allowed
        cause = (
            "The softmax runs over the queries, not the keys: it is the columns that sum to 1." if by_columns else ""
        )
        seen = f"A query's weights sum to {total:.7g}{when}."
        raise Violation(seen, cause, numbers=(total, 1.0, allowed), vague=math.isnan(total))
    if (lowest := weights.cpu().where(rows[..., None], 0.0).min().item()) < -allowed:
        raise Violation(f"A weight is {lowest:.3g}{when}.", numbers=(lowest, 0.0, allowed))


def _off_one(weights: Tensor, axis: int) -> Tensor:
    sums = widened(weights).sum(axis)
    return gap(sums, torch.ones_like(sums))


def _is_tile(site: Site, sites: list[Site]) -> bool:
    """Whether it is one of several whose results an online softmax joins."""
    return site.deferred and sum(other.context is site.context for other in sites) > 1


def _only_gated(site: Site) -> bool:
    """Whether the softmax's own result has the weights' axes."""
    moved = any(node.does("transposition") for node in site.after_softmax)
    return not (site.by_hand or moved) and site.softmax.shape == site.weights.shape


def _all_weights(site: Site) -> Tensor:
    """With a sink's share, and before any gate. Where the division comes last, each row's sum stands for the row."""
    if site.reweighted:
        weights = site.softmax.value.movedim((site.weighting.own, site.key_axis), (-2, -1))
    elif site.deferred:
        weights = site.trace.replay(site.context, {site.values: torch.ones_like(site.values.value)}).reshape(-1, 1, 1)
    else:
        weights = site.matrix()
    return torch.cat([weights, (1 - weights.sum(-1, keepdim=True)).clamp(min=0)], dim=-1) if site.sink else weights


def _placed(site: Site, violation: Violation) -> Violation:
    """With the operation after the softmax that spoils it, or else the axis over which the weights do sum to 1."""
    softmax, weights = site.softmax.value, site.weights.value
    if violation.cause:
        return site.violation(violation.seen, violation.cause)
    later = [node for node in site.after_softmax if not torch.equal(node.value.sum(), softmax.sum())]
    if later and _off_one(softmax, -1).nan_to_num(0, 0).max() < 1e-3:
        zeroed = weights.numel() - weights.count_nonzero() > softmax.numel() - softmax.count_nonzero()
        what = "The mask is applied" if zeroed else f"The weights go through `{later[0].name}`"
        return site.violation(violation.seen, f"{what} after the softmax, and nothing normalises them again.", later[0])
    for axis, size in enumerate(weights.shape):
        if size > 1 and _off_one(weights, axis).max() < 1e-3:
            where = f"axis {axis} of scores shaped {tuple(weights.shape)}"
            return site.violation(violation.seen, f"The softmax runs over {where}; the keys are axis {site.key_axis}.")
    return site.violation(violation.seen)


@check("softmax.stable", PLAIN_FUNCTION)
def stable(subject: Subject, case: Case) -> None:
    """16 bits cannot hold the differences between such scores, so there the output need only be finite."""
    for scores, inputs in extremes(subject, usual_inputs(subject, case)[0]).items():
        out, expected = subject(inputs), oracle(subject, inputs)
        with noting(context=scores):
            expect_finite(out, f"With scores {scores}", expected.rows)
            if not subject.half:
                expected.expect(subject, out, f"with scores {scores}, ")


@check("softmax.stable", VISIBLE_SOFTMAX, structural=True)
def inner_stable(subject: Subject, case: Case) -> None:
    """Adding one number to all scores changes no weight, and scores far apart still give finite ones."""
    sites = computed_in_torch(sites_of(subject, case))
    for site in sites:
        raw, far = site.scores.node.value, gain_to(site, EXTREME)
        shift_is_neutral = not (_has_sink(site) or _is_tile(site, sites) or site.capped)
        _expect_sound(site, raw + far, "near 1000", unchanged=shift_is_neutral)
        _expect_sound(site, raw - far, "near -1000", unchanged=shift_is_neutral)
        _expect_sound(site, noise(raw, case).sign() * far, "1000 apart", unchanged=False)


def _has_sink(site: Site) -> bool:
    """As a column, as another product's scores in the same softmax, or as a factor made from the logsumexp."""
    joined = site.softmax.value.numel() > site.scores.node.value.numel()
    return (
        site.sink
        or joined
        or any(node.name == "logsumexp" and site.logits in node.parents for node in site.trace.nodes)
    )


def _expect_sound(site: Site, raw: Tensor, scores: str, unchanged: bool) -> None:
    usual, out = site.context.value, site.with_scores(raw, site.context)
    cause = UNSHIFTED if site.unshifted else ""
    with noting(context=scores):
        if lost := int((usual.isfinite() & ~out.isfinite()).sum()):
            raise site.violation(f"With scores {scores}, {lost} outputs of the attention are not finite.", cause)
        drift = finite_gap(out, usual).max().item()
        if unchanged and drift > MULTIPLE * torch.finfo(raw.dtype).eps * EXTREME * largest(site.values.value):
            raise site.violation(f"With scores {scores}, its output is off by {drift:.2g}.", cause)


@check("softmax.stable", HIDDEN_SOFTMAX)
def finite_on_large_inputs(subject: Subject, case: Case) -> None:
    large = subject.draw(case).scaled(math.sqrt(EXTREME) / 2)
    expect_finite(subject(large), "On inputs that give scores near 1000")
