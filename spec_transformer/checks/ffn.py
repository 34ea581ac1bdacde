"""ffn: the feed-forward sublayer treats each position alone, and is no linear map."""

import torch

from ..data.case import Case
from ..primitives.agreement import expect_same, expect_unlike
from ..primitives.dependence import first_sample, influence, positions
from ..primitives.draws import generator
from ..primitives.sublayers import ffn_cores, ffns
from ..primitives.violation import because, require
from ..subject import Subject
from .needs import LAYERED
from .registry import Need, check

HAS_FFN = Need(ffns, "it has no feed-forward sublayer")


@check("ffn.position-wise", LAYERED, HAS_FFN, on=ffns, most=1)
def position_wise(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no neighbour")
    inputs = subject.draw(case)
    one = first_sample(inputs) & (positions(inputs) == case.split)
    moved = influence(subject, inputs, one, f"changing position {case.split} of the feed-forward's input")
    with because("The feed-forward mixes positions or samples."):
        moved.expect_still(~one)
    moved.expect_moved(one)
    order = torch.randperm(case.length, generator=generator(case))
    shuffled = subject(inputs.reordered(order))
    expect_same(subject, inputs, shuffled, moved.before[:, order], "shuffling the feed-forward's input changed {place}")


@check("ffn.nonlinear", LAYERED, HAS_FFN, on=ffn_cores, most=1)
def nonlinear(subject: Subject, case: Case) -> None:
    """An odd activation is affine between x and -x, and ReLU between 0 and 2x, so both midpoints are tried."""
    inputs = subject.draw(case)
    negated, zero, once, twice = (subject(inputs.scaled(factor)) for factor in (-1, 0, 1, 2))
    midpoints = torch.cat([(once + negated) / 2, (twice + zero) / 2])
    seen = "The feed-forward's output at the midpoint of two inputs is the midpoint of their outputs."
    cause = "No activation lies between its projections, so they are one linear map."
    expect_unlike(subject, inputs, midpoints, torch.cat([zero, once]), seen, cause)
