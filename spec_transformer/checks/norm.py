"""norm.per-sample and norm.affine: each position by its own statistics, then a gain and a shift per feature."""

from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import Influence, first_sample, influence, movement, positions
from ..primitives.draws import noise
from ..primitives.sublayers import norm_modules, norms
from ..primitives.tolerance import beyond_rounding
from ..primitives.violation import Violation, because, require, required
from ..subject import Inputs, Subject
from ..subject.copies import set_to
from ..subject.modules import weights
from .needs import HAS_NORM
from .registry import Need, check
from .statistics import families, group_width

GIVEN_AFFINE = Need(lambda subject: subject.kind == "norm" and (subject.takes("gain") or subject.takes("shift")))


@check("norm.per-sample", HAS_NORM, on=norms, most=3)
def per_sample(subject: Subject, case: Case) -> None:
    require(case.batch * case.length > 1, "one position has no neighbour")
    inputs = subject.draw(case)
    one = first_sample(inputs) & (positions(inputs) == case.length - 1)
    for when, norm in (("", subject), ("in train mode, ", subject.training())):
        moved = influence(norm, inputs, one, f"{when}changing the last position of sample 0")
        with because(partial(_shared_statistics, moved, one)):
            moved.expect_still(~one)
        moved.expect_moved(one)


def _shared_statistics(moved: Influence, changed: Tensor) -> str:
    spread = beyond_rounding(movement(moved.before, moved.after), moved.before, moved.subject.dtype) & ~changed
    if not spread[1:].any():
        return "Statistics are taken over the sequence."
    return f"Statistics are taken over the batch{' and the sequence' if spread[:, :-1].any() else ''}, as in BatchNorm."


@check("norm.affine", HAS_NORM, on=norm_modules, most=1)
def affine(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    for name, weight in required(_gains_and_shifts(subject), "its norms have no gain or shift").items():
        _expect_one_feature_each(subject, inputs, name, weight)


def _gains_and_shifts(subject: Subject) -> dict[str, nn.Parameter]:
    """Without the projections of an adaptive norm, which compute those from another input."""
    projections = [module for module in subject.modules.values() if isinstance(module, nn.Linear | nn.Embedding)]
    others = {id(weight) for module in projections for weight in module.parameters()}
    return {name: weight for name, weight in weights(subject.obj).items() if id(weight) not in others}


def _expect_one_feature_each(subject: Subject, inputs: Inputs, name: str, weight: nn.Parameter) -> None:
    """Only a cosine norm has one gain for all. A norm per head may share its gains between the heads."""
    before, bumped = subject(inputs), weight.detach().clone()
    bumped.view(-1)[weight.numel() // 2] += 1
    with set_to({weight: bumped}):
        moved = beyond_rounding((subject(inputs) - before).abs(), before, subject.dtype).flatten(0, 1).any(0)
    count = int(moved.unflatten(0, (-1, group_width(subject, inputs))).sum(-1).max())
    seen = f"Changing one entry of `{name}` moves {count} features."
    if count == 0:
        raise Violation(f"Changing `{name}` changes nothing.", f"`{name}` is never applied.", part="")
    if count > 1 and weight.numel() > 1:
        raise Violation(seen, f"`{name}` is applied before the statistics are taken, or along another axis.", part="")
    if count > 1 and "cosine" not in families(subject):
        raise Violation(seen, f"`{name}` is one number for all features.", part="")


@check("norm.affine", GIVEN_AFFINE, most=1)
def affine_arguments(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    neutral, due, given = subject.prepare(inputs).arguments, subject(inputs), {}
    if name := subject.convention.roles.get("gain"):
        step = noise(inputs.x[0, 0], case, 2)
        given[name], due = neutral.get(name, 1.0) + step, due * (1 + step)
    if name := subject.convention.roles.get("shift"):
        step = noise(inputs.x[0, 0], case, 3)
        given[name], due = neutral.get(name, 0.0) + step, due + step
    what = "given a gain and a shift, {place} differs from gain * norm(x) + shift"
    expect_same(subject, inputs, subject(replace(inputs, extra=given)), due, what)
