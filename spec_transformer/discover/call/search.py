"""The two tools of every search: try the likely combinations first, and tell which axes a call mixes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...primitives.tolerance import gap, largest
from ...subject import Inputs, Refused, Subject

MOST_TRIES = 240


def likeliest_first(*choices: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Combinations of one from each list, those that depart from the first choices in the fewest places first."""
    indices = itertools.product(*(range(len(options)) for options in choices))
    for picks in sorted(indices, key=lambda picks: (sum(map(bool, picks)), sum(picks)))[:MOST_TRIES]:
        yield tuple(options[pick] for options, pick in zip(choices, picks, strict=True))


def attempt(subject: Subject, inputs: Inputs) -> Tensor | None:
    try:
        return subject(inputs)
    except Refused:
        return None


def distance(a: Tensor, b: Tensor) -> float:
    """The largest difference, relative to the size of `b`."""
    return gap(a, b).max().item() / (largest(b) or 1.0) if a.shape == b.shape and a.numel() else torch.inf


def alike(a: Tensor, b: Tensor) -> bool:
    """Equal to half of the dtype's digits. Enough to tell conventions apart; no verdict rests on it."""
    return distance(a, b) <= torch.finfo(a.dtype).eps ** 0.5
