"""Recipes for faults inside one attention."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...primitives.graph import Node
from ...primitives.oracle import EXTREME, expected_scale
from ...primitives.scores import gain_to
from ...primitives.sites import Site
from ...primitives.violation import Violation
from ...subject.layouts import Axes
from ..shows import attention as show
from .scene import Scene, Show

MISSING, FORBIDDEN = "o", "X"  # a picture's marks for a dependence that must be there, and one that must not


class Pair(NamedTuple):
    query: int
    key: int
    due: bool  # whether the query must read the key


def wrong_pair(violation: Violation) -> Pair | None:
    """The most plainly wrong cell of the picture: the furthest key that is read wrongly, or the nearest one missed."""
    pairs = [
        Pair(query, key, due=mark == MISSING)
        for query, row in enumerate(violation.picture.observed if violation.picture else [])
        for key, mark in enumerate(row)
        if mark in (MISSING, FORBIDDEN)
    ]

    def plainness(pair: Pair) -> tuple[int, int]:
        distance = abs(pair.query - pair.key)
        return -distance if pair.due else distance, pair.query

    return max(pairs, key=plainness, default=None)


def row_sums(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        if site.deferred:  # it never holds weights that sum to 1
            step, operand = scene.reader(site.context)
            yield partial(show.ones_come_back, values=scene.projections(site, site.values), step=step, operand=operand)
        elif not site.sink:
            yield partial(show.rows_sum_to_one, at=scene.attention_steps(site))


def large_scores(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        capped = site.sink or site.deferred or site.capped
        yield partial(show.large_scores_work, at=scene.attention_steps(site), far=_extreme(site), capped=capped)


def hidden_keys(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        yield partial(show.hidden_keys_stay_hidden, at=scene.attention_steps(site), far=_extreme(site))


def _extreme(site: Site) -> float:
    """The product of a query and a key that makes the largest score which must still work."""
    return round(gain_to(site, EXTREME), 1)


def scale(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        yield partial(
            show.scale_is,
            at=scene.attention_steps(site),
            projections=scene.projections(site, site.queries, site.keys),
            width=site.head_width,
            due=expected_scale(scene.subject, site.head_width),
        )


def softmax(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        yield partial(show.weights_are_a_softmax, at=scene.attention_steps(site))


def pattern(scene: Scene) -> Iterator[Show]:
    if pair := wrong_pair(scene.violation):
        for site in scene.sites:
            if site.reads_own_sequence:
                yield partial(show.query_reads, at=scene.attention_steps(site), **pair._asdict())


def heads(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        yield from _splitting_heads(scene, site)
        yield from _merging_heads(scene, site)
        _, keys_operand = scene.reader(site.keys)
        yield partial(show.groups_match, at=scene.attention_steps(site), keys=keys_operand)


def _splitting_heads(scene: Scene, site: Site) -> Iterator[Show]:
    """A token keeps its place from each projection to the product that reads it."""
    for name, factor in site.operands.items():
        operand, axis = factor.node, site.time_axis(name)
        for projection in site.origin(operand):
            time = _time_axis(scene, projection, operand.value.size(axis))
            if time is not None:
                yield _keeps_place(scene, projection, time, operand, axis)


def _merging_heads(scene: Scene, site: Site) -> Iterator[Show]:
    """A token keeps its place from the mixed values to where they are handed on."""
    mixed = site.mix.node
    time = site.weighting.lands
    axis = _time_axis(scene, site.context, mixed.value.size(time))
    if axis is not None:
        yield _keeps_place(scene, mixed, time, site.context, axis)


def _time_axis(scene: Scene, node: Node, length: int) -> int | None:
    found = Axes.within(tuple(node.value.shape), scene.call.inputs.batch, length)
    return found.time if found and not found.merged else None


def _keeps_place(scene: Scene, start: Node, time: int, end: Node, axis: int) -> Show:
    step, operand = scene.reader(end)
    return partial(
        show.token_keeps_its_place, start=scene.step(start), time=time, step=step, operand=operand, axis=axis
    )
