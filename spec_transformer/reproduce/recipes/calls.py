"""Recipes for faults of a norm, and for side effects of a call."""

import re
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ...data.names import role, says
from ...subject.modules import attributes, weights
from ..shows import calls as show
from .scene import Scene, Show

LEAST_EPS = 1e-12  # stands in for an eps of 0, with which the formula itself gives NaN on zeros


def statistics(scene: Scene) -> Iterator[Show]:
    norm = scene.subject.obj
    (x,) = scene.given("x").values()
    eps = _stated_eps(norm)
    family = re.search(r"the (layer|rms) norm", scene.violation.seen)
    features_last = x.size(-1) == scene.call.inputs.x.size(-1)
    if eps is not None and family and features_last:
        neutral = {name: _neutral_value(name, weight) for name, weight in weights(norm).items()}
        yield partial(show.statistics, x=x, neutral=neutral, centred=family[1] == "layer", eps=eps or LEAST_EPS)


def _stated_eps(norm: object) -> float | None:
    for name, value in attributes(norm).items():
        if role("constructor", name) == "eps" and isinstance(value, float):
            return value
    return None


def _neutral_value(name: str, weight: Tensor) -> float:
    """The value that turns a weight off. That is 0 for a shift, and for a gain that is used as 1 + weight."""
    return 0.0 if says("shift", name) or abs(weight.mean()) < 0.5 else 1.0


def gain_and_shift(scene: Scene) -> Iterator[Show]:
    if name := scene.culprit:
        yield partial(show.acts_per_feature, name=name)


def arguments(scene: Scene) -> Iterator[Show]:
    given = {name: value for name, value in scene.call.arguments.items() if isinstance(value, Tensor)}
    yield partial(show.arguments_untouched, given=given)


def earlier_output(scene: Scene) -> Iterator[Show]:
    yield partial(show.output_untouched, given=scene.given("x"))


def precision(scene: Scene) -> Iterator[Show]:
    if scene.subject.dtype in (torch.float32, torch.float64):
        yield partial(show.stays_in_float32)


def crash(scene: Scene) -> Iterator[Show]:
    yield partial(show.runs)
