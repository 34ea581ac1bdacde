"""Recipes for faults of a position encoding."""

from collections.abc import Iterator
from functools import partial

from ...data.names import says
from ...primitives.signals import added_tables, rotating
from ...primitives.sinusoids import USUAL_BASES
from ...primitives.sites import sites
from ...subject.modules import held, join
from ...subject.nested import float_tensors
from ..shows import positions as show
from .scene import Scene, Show


def tables(scene: Scene) -> Iterator[Show]:
    """The table that the failure names, and those beside it, as a sine table may have a cosine table."""
    if scene.culprit:
        path, _, culprit = scene.culprit.rpartition(".")
        names = [name for name in held(scene.subject.modules[path]) if name == culprit or says("table", name)]
        yield partial(show.tables_count, names=[join(path, name) for name in names])


def sinusoid(scene: Scene) -> Iterator[Show]:
    profile = scene.subject.profile
    base = profile.value("base", USUAL_BASES[0])
    if profile.value("returns") in ("sum", "table"):
        yield from _returned_table(scene, base)
    else:
        yield from _added_tables(scene, base)
        yield from _inner_angles(scene, base)


def _returned_table(scene: Scene, base: float) -> Iterator[Show]:
    axes = scene.subject.convention.layout.groups
    out = float_tensors(scene.call.raw)[0]
    if out.size(-1) % 2 == 0 and axes[-1] == "D":
        yield partial(show.gives_sinusoids, time=axes.index("T") if out.ndim == len(axes) else -2, base=base)


def _added_tables(scene: Scene, base: float) -> Iterator[Show]:
    inputs = scene.call.inputs
    lengths = inputs.length, inputs.length_of(True)
    for _, table in added_tables(scene.trace, sites(scene.trace), lengths):
        shape = tuple(table.value.shape)
        time = next(shape.index(length) for length in lengths if length in shape)
        yield partial(show.adds_sinusoids, shape=shape, time=time, base=base)


def _inner_angles(scene: Scene, base: float) -> Iterator[Show]:
    for site in rotating(scene.sites):
        scores, projections = scene.step(site.scores.node), scene.projections(site, site.queries, site.keys)
        yield partial(
            show.turns_at_the_frequencies, step=scores, projections=projections, width=site.head_width, base=base
        )


def rotation(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        if not site.cross:
            scores = scene.step(site.scores.node)
            projections = scene.projections(site, site.queries, site.keys)
            yield partial(show.scores_follow_distance, step=scores, projections=projections)
