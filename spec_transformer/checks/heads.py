"""attention.heads: heads do not mix, and tokens keep their places."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.dependence import Influence
from ..primitives.draws import noise
from ..primitives.graph import Node
from ..primitives.probing import sites_of
from ..primitives.sites import Site
from ..primitives.tolerance import finite_gap, gap
from ..primitives.violation import because, require
from ..subject import Inputs, Subject
from ..subject.layouts import Axes
from .needs import FUNCTION, VISIBLE_SOFTMAX
from .registry import check


@check("attention.heads", FUNCTION)
def heads(subject: Subject, case: Case) -> None:
    """The first head's queries move that head alone, and its keys and values the heads of its group."""
    require(case.heads > 1, "it takes one head at a time")
    groups = 2 if subject.profile.value("grouped") and case.heads > 2 else case.heads
    inputs = subject.draw(case).grouped(groups)
    for name, tensor in inputs.tensors().items():
        group = (torch.arange(case.heads) < case.heads // tensor.size(2)).expand(case.batch, case.length, -1)
        what = f"changing the first head's {'queries' if name == 'x' else name}"
        moved = Influence(subject, inputs, partial(_with_other_first_head, inputs, name, case), what)
        with because(partial(_cycled, moved, tensor.size(2))):
            moved.expect_still(~group)
        if name == "values":
            moved.expect_moved(group)


def _with_other_first_head(inputs: Inputs, name: str, case: Case, seed: int) -> Inputs:
    tensor = getattr(inputs, name).clone()
    tensor[:, :, 0] = noise(tensor[:, :, 0], case, 3 + seed)
    return replace(inputs, **{name: tensor})


def _cycled(moved: Influence, groups: int) -> str:
    count = moved.before.size(2)
    readers = gap(moved.before, moved.after).amax((0, 1, 3)).nonzero().flatten().tolist()
    if groups == count or readers != list(range(0, count, groups)):
        return ""
    due = list(range(count // groups))
    return f"Key and value heads are cycled, not repeated: heads {readers} read the first, and {due} should."


@check("attention.heads", VISIBLE_SOFTMAX, structural=True)
def inner_heads(subject: Subject, case: Case) -> None:
    """A token keeps its place from its projection to the products, and from there to the next projection."""
    followed = 0
    for site in sites_of(subject, case):
        _expect_no_stray_index(site)
        followed += sum(_expect_split_in_place(site, name, case) for name in site.operands)
        _expect_merged_in_place(site, case)
        _expect_same_groups(site)
    require(followed, "its tokens are regrouped into blocks before attention")


def _expect_split_in_place(site: Site, name: str, case: Case) -> int:
    """Returns how many projections could be followed to the queries, keys or values."""
    operand, axis = site.operands[name].node, site.time_axis(name)
    origins = [] if site.displaced(operand) else site.origin(operand)
    followed = {start: axes for start in origins if (axes := _axes(start, operand.shape[axis], case))}
    for start, axes in followed.items():
        if landed := _strays(site, start, axes, operand, Axes(None, axis), case):
            cause = f"The {name} are split into heads by a reshape with no transpose."
            raise site.violation(f"Token 1 of the {name} lands on positions {landed}.", cause, at=operand)
    return len(followed)


def _expect_merged_in_place(site: Site, case: Case) -> None:
    mixed, axis = site.mix.node, site.weighting.lands
    axes = _axes(site.context, mixed.shape[axis], case)
    if axes and (landed := _strays(site, mixed, Axes(None, axis), site.context, axes, case)):
        cause = "The heads are merged by a reshape with no transpose back."
        raise site.violation(f"The result of query 1 lands on positions {landed}.", cause, at=site.context)


def _axes(node: Node, length: int, probe: Case) -> Axes | None:
    """Where an attention's `length` positions lie in a tensor outside it, if they are a whole sequence.

    That is one that the target was given, or one that it has put more tokens in, such as a class token.
    """
    given = length in (probe.length, probe.memory)
    extended = length > probe.length and probe.length not in node.shape and length in node.shape[:2]
    return Axes.within(tuple(node.shape), probe.batch, length) if given or extended else None


def _strays(site: Site, start: Node, before: Axes, end: Node, after: Axes, case: Case) -> list[int]:
    """Change position 1 of `start`, and return the positions of `end` that move, unless that is position 1 alone.

    Where batch and time share an axis, both orders are tried, and the one that moves the fewest counts.
    """
    usual, readings = site.trace.replay(end, {start: start.value}), []
    for order in range(2 if before.merged else 1):
        changed = start.value.clone()
        token = _time_first(changed, before, case.batch)[order][1]
        token += 1 + noise(token, case).abs()
        moved = finite_gap(site.trace.replay(end, {start: changed}), usual)
        for view in _time_first(moved, after, case.batch):
            readings.append(view.flatten(1).amax(1).nonzero().flatten().tolist())
    fewest = min(readings, key=len)
    return [] if fewest == [1] else fewest


def _time_first(x: Tensor, axes: Axes, batch: int) -> list[Tensor]:
    """Views with positions first. An axis that holds batch and time together may hold them in either order."""
    if axes.merged:
        return [x.unflatten(0, (batch, -1)).movedim(1, 0), x.unflatten(0, (-1, batch))]
    return [x.movedim(axes.time, 0)]


def _expect_no_stray_index(site: Site) -> None:
    for product in (site.scores, site.mix):
        left, right = product.left, product.right
        sizes = dict(zip(left.labels + right.labels, (*left.node.shape, *right.node.shape), strict=True))
        one_sided = sorted(set(left.labels) ^ set(right.labels))
        if stray := [label for label in one_sided if label not in product.labels and sizes[label] > 1]:
            seen = f"The einsum {product.node.args[0]!r} sums over `{stray[0]}`, which only one operand has."
            cause = "An index is mistyped: heads or positions are summed, not matched."
            raise site.violation(seen, cause, at=product.node)


def _expect_same_groups(site: Site) -> None:
    if not (len(site.keys.shape) == len(site.values.shape) == 4 and site.keys.shape[1] == site.values.shape[1]):
        return
    keys, values = _like_first_head(site.keys.value), _like_first_head(site.values.value)
    if keys != values and len(keys) == len(values) > 1:
        cause = "Key heads and value heads are expanded differently: one is repeated, the other cycled."
        raise site.violation(f"Heads {keys} share their keys, and heads {values} their values.", cause, at=site.values)


def _like_first_head(x: Tensor) -> list[int]:
    return [head for head in range(x.size(1)) if torch.equal(x[:, head], x[:, 0])]
