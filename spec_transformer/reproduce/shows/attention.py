"""Faults inside one attention."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .watch import Run, differ, watch


class Attention(NamedTuple):
    scores: str  # the step that multiplies queries and keys
    mix: str  # the step that multiplies weights and values
    operand: int  # which of its operands holds the weights
    axes: tuple[int, int]  # of the weights: queries, keys


def weights_of(model: Any, run: Run, at: Attention, scores: Tensor | None = None) -> Tensor:
    """As (..., queries, keys); with `scores`, had the product of queries and keys been that."""
    steps = watch(model, run, {} if scores is None else {at.scores: lambda product: scores.clone()})
    return steps[at.mix][at.operand].movedim(at.axes, (-2, -1))


def slope_of(model: Any, run: Run, at: Attention) -> float:
    """The factor between the product of queries and keys and the softmax."""
    flat = torch.zeros_like(watch(model, run)[at.scores][-1])
    raised = flat.clone()
    raised[..., ::2] = 1 / 8
    logs = (weights_of(model, run, at, raised).double() / weights_of(model, run, at, flat)).log()
    return 8 * logs.diff().nan_to_num(0, 0, 0).abs().max().item()


def rows_sum_to_one(model: Any, run: Run, at: Attention) -> str | None:
    weights = weights_of(model, run, at).nan_to_num()
    rows = weights[weights.any(-1)]  # a query may have no key to read
    if not len(rows) or differ(rows.sum(-1), torch.ones_like(rows[:, 0])) or rows.min() < 0:
        return f"The sums of the weights over the keys run from {weights.sum(-1).min()} to {weights.sum(-1).max()}."
    return None


def ones_come_back(model: Any, run: Run, values: list[str], step: str, operand: int) -> str | None:
    mixed = watch(model, run, dict.fromkeys(values, torch.ones_like))[step][operand]
    wrong = differ(mixed, torch.ones_like(mixed))
    return f"Values that are all 1 are mixed to numbers from {mixed.min()} to {mixed.max()}." if wrong else None


def scale_is(model: Any, run: Run, at: Attention, projections: list[str], width: int, due: float) -> str | None:
    """With queries and keys of ones, q.k is the head's width."""
    product = watch(model, run, dict.fromkeys(projections, torch.ones_like))[at.scores][-1]
    scale = product[product.abs() < 1e4].max().item() / width * slope_of(model, run, at)
    return f"Scores are {scale:.4g} times q.k, not {due:.4g} times." if abs(scale / due - 1) > 0.005 else None


def weights_are_a_softmax(model: Any, run: Run, at: Attention) -> str | None:
    scores, weights = watch(model, run)[at.scores][-1], weights_of(model, run, at)
    flat = weights_of(model, run, at, torch.zeros_like(scores))  # holds the mask and any bias
    due = (flat.log() + slope_of(model, run, at) * scores.reshape(flat.shape)).softmax(-1)
    wrong = differ(weights.nan_to_num(), due.nan_to_num())
    return f"A weight is {(weights - due).abs().max():.3g} off the softmax of the scores." if wrong else None


def large_scores_work(model: Any, run: Run, at: Attention, far: float, capped: bool) -> str | None:
    """Adding one number to all scores changes nothing, unless they are capped."""
    usual = run()
    for name, change in {
        "high": lambda s: s + far,
        "low": lambda s: s - far,
        "apart": lambda s: s.sign() * far,
    }.items():
        out = watch(model, run, {at.scores: change})["output"][0]
        error = (out - usual).abs().max()
        if not out.isfinite().all() or (name != "apart" and not capped and error > usual.abs().max() / 100):
            return f"With scores of size 1000 ({name}), the output is off by {error:.3g}."
    return None


def hidden_keys_stay_hidden(model: Any, run: Run, at: Attention, far: float) -> str | None:
    scores = watch(model, run)[at.scores][-1]
    flat = weights_of(model, run, at, torch.zeros_like(scores))
    hidden = (flat < 1e-4) & (flat.amax(-1, keepdim=True) > 1e-2)
    for extreme in (torch.full_like(scores, -far), scores.sign() * far):
        leak = (weights_of(model, run, at, extreme).nan_to_num() * hidden).max()
        if leak > torch.finfo(leak.dtype).eps:
            return f"With scores of size 1000, a hidden key gets weight {leak:.3g}."
    return None


def query_reads(model: Any, run: Run, at: Attention, query: int, key: int, due: bool) -> str | None:
    weight = weights_of(model, run, at)[..., query, key].max()
    return f"Query {query} gives key {key} the weight {weight:.3g}." if bool(weight > 0) != due else None


def token_keeps_its_place(
    model: Any, run: Run, start: str, time: int, step: str, operand: int, axis: int
) -> str | None:
    """Change position 1 in the result of `start`, and see where that shows in an operand of `step`."""

    def bump(x: Tensor) -> Tensor:
        return x.index_fill(time, torch.tensor([1], device=x.device), 3.0)

    change = watch(model, run, {start: bump})[step][operand] - watch(model, run)[step][operand]
    landed = change.movedim(axis, 0).flatten(1).any(1).nonzero().flatten().tolist()
    return f"Position 1 of {start} lands on positions {landed} of {step}." if set(landed) - {1} else None


def groups_match(model: Any, run: Run, at: Attention, keys: int) -> str | None:
    """Heads that share their keys share their values."""
    steps = watch(model, run)
    pair = steps[at.scores][keys], steps[at.mix][1 - at.operand]
    k, v = ([head for head in range(t.size(1)) if torch.equal(t[:, head], t[:, 0])] for t in pair)
    return f"Heads {k} share their keys, and heads {v} their values." if k != v else None


def scores_follow_distance(model: Any, run: Run, at: Attention, projections: list[str]) -> str | None:
    """Every token gets the same query and the same key, before they are rotated."""

    def same(x: Tensor) -> Tensor:
        return torch.randn(x.size(-1), generator=torch.Generator().manual_seed(0)).to(x).expand_as(x).clone()

    scores = watch(model, run, dict.fromkeys(projections, same))[at.scores][-1]
    if differ(scores[..., 1:, 1:], scores[..., :-1, :-1]):
        return "Moving a query and a key one position on changes their score."
    return None if differ(scores, scores[..., :1, :1]) else "Equal tokens get the same score at every distance."
