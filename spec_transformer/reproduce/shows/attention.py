"""Faults inside one attention."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .basics import Run, differ
from .watch import OUTPUT, RESULT, watch


class AttentionSteps(NamedTuple):
    scores: str  # the step that multiplies queries and keys
    mix: str  # the step that multiplies weights and values
    operand: int  # which of its operands holds the weights
    axes: tuple[int, int]  # of the weights: queries, keys


def scores_of(model: Any, run: Run, at: AttentionSteps) -> Tensor:
    """The product of queries and keys."""
    return watch(model, run)[at.scores][RESULT]


def weights_of(model: Any, run: Run, at: AttentionSteps, scores: Tensor | None = None) -> Tensor:
    """The weights as (..., queries, keys). With `scores`, had the product of queries and keys been that."""
    steps = watch(model, run, {} if scores is None else {at.scores: lambda product: scores.clone()})
    return steps[at.mix][at.operand].movedim(at.axes, (-2, -1))


def slope_of(model: Any, run: Run, at: AttentionSteps) -> float:
    """The factor between the product of queries and keys and the softmax, found by raising every other product."""
    rise = 1 / 8
    level = torch.zeros_like(scores_of(model, run, at))
    raised = level.clone()
    raised[..., ::2] = rise
    log_ratios = (weights_of(model, run, at, raised).double() / weights_of(model, run, at, level)).log()
    return log_ratios.diff().nan_to_num(0, 0, 0).abs().max().item() / rise


def rows_sum_to_one(model: Any, run: Run, at: AttentionSteps) -> str | None:
    weights = weights_of(model, run, at).nan_to_num()
    rows = weights[weights.any(-1)]  # a query may have no key to read
    if not len(rows) or differ(rows.sum(-1), torch.ones_like(rows[:, 0])) or rows.min() < 0:
        sums = weights.sum(-1)
        return f"The sums of the weights over the keys run from {sums.min():.4g} to {sums.max():.4g}."
    return None


def ones_come_back(model: Any, run: Run, values: list[str], step: str, operand: int) -> str | None:
    """Weights that sum to 1 mix values of 1 to 1."""
    mixed = watch(model, run, dict.fromkeys(values, torch.ones_like))[step][operand]
    if differ(mixed, torch.ones_like(mixed)):
        return f"Values that are all 1 are mixed to numbers from {mixed.min():.4g} to {mixed.max():.4g}."
    return None


def scale_is(model: Any, run: Run, at: AttentionSteps, projections: list[str], width: int, due: float) -> str | None:
    """With queries and keys of ones, q.k is the head's width."""
    product = watch(model, run, dict.fromkeys(projections, torch.ones_like))[at.scores][RESULT]
    unmasked = product[product.abs() < 1e4]
    scale = unmasked.max().item() / width * slope_of(model, run, at)
    if abs(scale / due - 1) > 0.005:
        return f"Scores are {scale:.4g} times q.k, not {due:.4g} times."
    return None


def weights_are_a_softmax(model: Any, run: Run, at: AttentionSteps) -> str | None:
    scores = scores_of(model, run, at)
    weights = weights_of(model, run, at)
    mask_and_bias = weights_of(model, run, at, torch.zeros_like(scores)).log()
    due = (mask_and_bias + slope_of(model, run, at) * scores.reshape(weights.shape)).softmax(-1)
    if differ(weights.nan_to_num(), due.nan_to_num()):
        return f"A weight is {(weights - due).abs().max():.3g} off the softmax of the scores."
    return None


def large_scores_work(model: Any, run: Run, at: AttentionSteps, far: float, capped: bool) -> str | None:
    """The output stays finite. Adding one number to all scores changes nothing, unless they are capped."""
    usual = run()
    changes = {
        "very high": lambda scores: scores + far,
        "very low": lambda scores: scores - far,
        "far apart": lambda scores: scores.sign() * far,
    }
    for name, change in changes.items():
        out = watch(model, run, {at.scores: change})[OUTPUT][RESULT]
        error = (out - usual).abs().max()
        must_stay = name != "far apart" and not capped
        if not out.isfinite().all() or (must_stay and error > usual.abs().max() / 100):
            return f"With scores that are {name}, the output is off by {error:.3g}."
    return None


def hidden_keys_stay_hidden(model: Any, run: Run, at: AttentionSteps, far: float) -> str | None:
    """The hidden keys are those that get next to no weight when all scores are equal."""
    scores = scores_of(model, run, at)
    level = weights_of(model, run, at, torch.zeros_like(scores))
    hidden = (level < 1e-4) & (level.amax(-1, keepdim=True) > 1e-2)
    for extreme in (torch.full_like(scores, -far), scores.sign() * far):
        leak = (weights_of(model, run, at, extreme).nan_to_num() * hidden).max()
        if leak > torch.finfo(leak.dtype).eps:
            return f"With very large scores, a hidden key gets weight {leak:.3g}."
    return None


def query_reads(model: Any, run: Run, at: AttentionSteps, query: int, key: int, due: bool) -> str | None:
    """The query gives the key some weight if that is due, and none if not."""
    weight = weights_of(model, run, at)[..., query, key].max()
    if bool(weight > 0) != due:
        return f"Query {query} gives key {key} the weight {weight:.3g}."
    return None


def token_keeps_its_place(
    model: Any, run: Run, start: str, time: int, step: str, operand: int, axis: int
) -> str | None:
    """Change position 1 in the result of `start`, and see where that shows in an operand of `step`."""

    def bump(x: Tensor) -> Tensor:
        return x.index_fill(time, torch.tensor([1], device=x.device), 3.0)

    change = watch(model, run, {start: bump})[step][operand] - watch(model, run)[step][operand]
    landed = change.movedim(axis, 0).flatten(1).any(1).nonzero().flatten().tolist()
    if set(landed) - {1}:
        return f"Position 1 of {start} lands on positions {landed} of {step}."
    return None


def groups_match(model: Any, run: Run, at: AttentionSteps, keys: int) -> str | None:
    """Heads that share their keys share their values. `keys` says which operand of the scores holds the keys."""

    def like_the_first(x: Tensor) -> list[int]:
        return [head for head in range(x.size(1)) if torch.equal(x[:, head], x[:, 0])]

    steps = watch(model, run)
    same_keys = like_the_first(steps[at.scores][keys])
    same_values = like_the_first(steps[at.mix][1 - at.operand])
    if same_keys != same_values:
        return f"Heads {same_keys} share their keys, and heads {same_values} their values."
    return None
