"""attention.heads: heads do not mix, and tokens keep their places."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.dependence import Influence
from ..primitives.probing import sites_of
from ..primitives.sites import Site
from ..primitives.tolerance import gap
from ..primitives.trace import Node
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.layouts import Found
from .draws import noise
from .needs import FUNCTION, INNER
from .registry import check, require


@check("attention.heads", FUNCTION)
def heads(subject: Subject, case: Case) -> None:
    require(case.heads > 1, "it takes one head at a time")
    groups = 2 if subject.profile.value("grouped") and case.heads > 2 else case.heads
    inputs = subject.draw(case).grouped(groups)
    for name, count in (("x", case.heads), ("keys", groups), ("values", groups)):

        def changed(seed: int, name: str = name) -> Inputs:
            tensor = getattr(inputs, name).clone()
            tensor[:, :, 0] = noise(tensor[:, :, 0], case, 3 + seed)
            return replace(inputs, **{name: tensor})

        own = (torch.arange(case.heads) < case.heads // count).expand(case.batch, case.length, -1)
        moved = Influence(subject, inputs, changed, f"changing the first head's {'queries' if name == 'x' else name}")
        try:
            moved.expect_still(~own)
        except Violation as violation:
            readers = gap(moved.before, moved.after).amax((0, 1, 3)).nonzero().flatten().tolist()
            if count < case.heads and readers == list(range(0, case.heads, count)):
                violation.cause = (
                    f"Key and value heads are cycled, not repeated: heads {readers} read the first, "
                    f"and {list(range(case.heads // count))} should."
                )
            raise
        if name == "values":
            moved.expect_moved(own)


def _unmerged(x: Tensor, found: Found, batch: int) -> list[Tensor]:
    """Views with positions first. An axis that holds batch and time together may hold them in either order."""
    if found.merged:
        return [x.unflatten(0, (batch, -1)).movedim(1, 0), x.unflatten(0, (-1, batch))]
    return [x.movedim(found.time, 0)]


def _landings(site: Site, start: Node, at: Found, end: Node, lands: Found, case: Case) -> list[int]:
    """The positions of `end` that move when position 1 of `start` does, on the kindest reading of their axes."""
    before, readings = site.trace.replay(end, {start: start.value}), []
    for order in range(1 + at.merged):
        changed = start.value.clone()
        rows = _unmerged(changed, at, case.batch)[order][1]
        rows += 1 + noise(rows, case).abs()
        moved = gap(site.trace.replay(end, {start: changed}), before).nan_to_num(0, 0)
        readings += [
            view.flatten(1).amax(1).nonzero().flatten().tolist() for view in _unmerged(moved, lands, case.batch)
        ]
    return min(readings, key=len)


@check("attention.heads", INNER, structural=True)
def inner_heads(subject: Subject, case: Case) -> None:
    """A token keeps its place from its projection to the products, and from there to the next projection."""
    probe, tested = subject.probe, 0
    for site in sites_of(subject, case):
        scores, mix = site.scores, site.mix
        _expect_no_stray_index(site)
        operands = {
            "queries": (site.queries, scores.own(site.query_side)),
            "keys": (site.keys, scores.own(1 - site.query_side)),
            "values": (site.values, mix.summed(mix.side(site.values))),
        }
        for name, (operand, axis) in operands.items():
            length = operand.value.size(axis)
            for start in (
                site.origin(operand) if length in (probe.length, probe.memory) and not site.displaced(operand) else []
            ):
                if found := Found.within(tuple(start.value.shape), probe.batch, length):
                    tested += 1
                    if (landed := _landings(site, start, found, operand, Found(None, axis), case)) not in ([1], []):
                        cause = f"The {name} are split into heads by a reshape with no transpose."
                        raise site.violation(f"Token 1 of the {name} lands on positions {landed}.", cause, at=operand)
        axis = mix.in_result(mix.side(site.weights))
        found = Found.within(tuple(site.context.value.shape), probe.batch, mix.node.value.size(axis))
        aligned = mix.node.value.size(axis) in (probe.length, probe.memory)
        if found and aligned:
            landed = _landings(site, mix.node, Found(None, axis), site.context, found, case)
            if landed not in ([1], []):
                cause = "The heads are merged by a reshape with no transpose back."
                raise site.violation(f"The result of query 1 lands on positions {landed}.", cause, at=site.context)
        _expect_same_groups(site)
    require(tested, "its tokens are regrouped into blocks before attention")


def _expect_no_stray_index(site: Site) -> None:
    for product in (site.scores, site.mix):
        left, right, out = product.labels
        sizes = dict(zip(left + right, (*product.left.value.shape, *product.right.value.shape), strict=True))
        if stray := [label for label in sorted(set(left) ^ set(right)) if label not in out and sizes[label] > 1]:
            seen = f"The einsum {product.node.args[0]!r} sums over `{stray[0]}`, which only one operand has."
            raise site.violation(
                seen, "An index is mistyped: heads or positions are summed, not matched.", at=product.node
            )


def _expect_same_groups(site: Site) -> None:
    if site.keys.value.ndim == site.values.value.ndim == 4 and site.keys.value.size(1) == site.values.value.size(1):
        keys, values = (
            [torch.equal(t.value[:, 0], head) for head in t.value.unbind(1)] for t in (site.keys, site.values)
        )
        if keys != values and sum(keys) == sum(values) > 1:
            sharing = [[head for head, same in enumerate(each) if same] for each in (keys, values)]
            cause = "Key heads and value heads are expanded differently: one is repeated, the other cycled."
            raise site.violation(
                f"Heads {sharing[0]} share their keys, and heads {sharing[1]} their values.", cause, at=site.values
            )
