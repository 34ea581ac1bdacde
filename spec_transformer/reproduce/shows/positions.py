"""Faults of a position encoding."""

import itertools
from typing import Any

import torch
from torch import Tensor

from .basics import Run, differ
from .watch import RESULT, watch


def tables_count(model: Any, run: Run, names: list[str]) -> str | None:
    """Changing the position tables changes the output."""
    usual = run()
    for name in names:
        path, _, attribute = name.rpartition(".")
        table = getattr(model.get_submodule(path), attribute, None)
        if table is None:  # the fix has removed it
            return None
        table.data = table.data * 1.5 + torch.randn_like(table)
    if not differ(run(), usual):
        return f"Changing {', '.join(names)} changes no output."
    return None


def adds_sinusoids(model: Any, run: Run, shape: tuple[int, ...], time: int, base: float) -> str | None:
    """The table is the first operand of an addition that has this shape and lies between -1 and 1."""
    added = [x for step, tensors in watch(model, run).items() if "add " in step for x in tensors[:2]]
    table = next(x for x in added if x.shape == shape and x.abs().max() < 1.001)
    return gives_sinusoids(model, lambda: table, time, base)


def gives_sinusoids(model: Any, run: Run, time: int, base: float) -> str | None:
    """Rows are sorted before they are compared, so sines and cosines may be laid out in any way."""
    table = run().movedim(time, 0).cpu()
    table = table.reshape(len(table), -1, table.size(-1))[:, 0]  # (positions, features)
    half = table.size(1) // 2
    errors = []
    for first_position, divisor in itertools.product(range(3), (half, half - 1)):  # the variants that are in use
        frequencies = base ** (-torch.arange(half) / divisor)
        angles = (first_position + torch.arange(len(table)))[:, None] * frequencies
        due = torch.cat([angles.sin(), angles.cos()], dim=1)
        errors.append((table.sort().values - due.sort().values).abs().max())
    if min(errors) > torch.finfo(table.dtype).eps ** 0.5:
        return f"The table is {min(errors):.3g} off the formula."
    return None


def turns_at_the_frequencies(
    model: Any, run: Run, step: str, projections: list[str], width: int, base: float
) -> str | None:
    """With queries and keys of ones, a score is the mean over the pairs of cos(distance * frequency)."""
    scores = watch(model, run, dict.fromkeys(projections, torch.ones_like))[step][RESULT]
    by_distance = scores.flatten(0, -3)[0, :, 0].cpu()
    errors = []
    for turned in range(2, width + 1, 2):  # it may leave some features as they are
        angles = torch.arange(len(by_distance))[:, None] * base ** (-torch.arange(0, turned, 2) / turned)
        due = (2 * angles.cos().sum(-1) + width - turned) / width
        errors.append((by_distance / by_distance[0] - due).abs().max())
    if min(errors) > torch.finfo(scores.dtype).eps ** 0.5:
        return f"Scores are {min(errors):.3g} off those that the frequencies of base {base:g} give."
    return None


def scores_follow_distance(model: Any, run: Run, step: str, projections: list[str]) -> str | None:
    """Give every token the same query and key, before they are rotated. Then only distance decides a score."""

    def same(x: Tensor) -> Tensor:
        return torch.randn(x.size(-1), generator=torch.Generator().manual_seed(0)).to(x).expand_as(x).clone()

    scores = watch(model, run, dict.fromkeys(projections, same))[step][RESULT]
    if differ(scores[..., 1:, 1:], scores[..., :-1, :-1]):
        return "Moving a query and a key one position on changes their score."
    if not differ(scores, scores[..., :1, :1]):
        return "Equal tokens get the same score at every distance."
    return None
