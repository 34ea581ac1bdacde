"""Which function of `shows` states a failure that is no comparison of two outputs, and with what arguments.

A recipe may offer several. Each must hold for correct code; the first that fails on the target is used.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from torch import Tensor, nn

from ..checks.oracle import EXTREME, expected_scale
from ..data.names import role, says
from ..primitives.scores import gain_to
from ..primitives.signals import added_tables
from ..primitives.sites import sites
from ..primitives.stream import merges, placement
from ..primitives.trace import Node, Replayed
from ..primitives.violation import Violation
from ..subject.convention import float_tensors
from ..subject.layouts import Found
from ..subject.modules import attributes, held, inside, join, weights
from .scene import ROOT, Scene, innermost
from .shows import attention, calls, structure, training

Show = partial[str | None]


def _rows(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        if site.deferred:
            step, operand = scene.reader(site.context)
            yield partial(
                attention.ones_come_back, values=scene.projections(site, site.values), step=step, operand=operand
            )
        elif not site.sink:
            yield partial(attention.rows_sum_to_one, at=scene.at(site))


def _stable(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        capped = site.sink or site.deferred or any(node.name == "tanh" for node in site.path)
        yield partial(
            attention.large_scores_work, at=scene.at(site), far=round(gain_to(site, EXTREME), 1), capped=capped
        )


def _scale(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        projections, due = (
            scene.projections(site, site.queries, site.keys),
            expected_scale(scene.subject, site.head_width),
        )
        yield partial(attention.scale_is, at=scene.at(site), projections=projections, width=site.head_width, due=due)


def _softmax(scene: Scene) -> Iterator[Show]:
    return (partial(attention.weights_are_a_softmax, at=scene.at(site)) for site in scene.sites)


def _hidden(scene: Scene) -> Iterator[Show]:
    for site in scene.sites:
        yield partial(attention.hidden_keys_stay_hidden, at=scene.at(site), far=round(gain_to(site, EXTREME), 1))


def wrong_pair(violation: Violation) -> tuple[int, int, bool] | None:
    """The query and key in the violation's picture that are most plainly wrong, and whether they must be connected."""
    rows = violation.picture.observed if violation.picture else []
    cells = [
        (query, key, cell == "o") for query, row in enumerate(rows) for key, cell in enumerate(row) if cell in "Xo"
    ]
    return max(cells, key=lambda cell: (abs(cell[0] - cell[1]) * (-1 if cell[2] else 1), cell[0]), default=None)


def _pattern(scene: Scene) -> Iterator[Show]:
    if pair := wrong_pair(scene.violation):
        for site in (site for site in scene.sites if "x" in site.keys.sources):
            yield partial(attention.query_reads, at=scene.at(site), query=pair[0], key=pair[1], due=pair[2])


def _heads(scene: Scene) -> Iterator[Show]:
    def kept(start: Node, time: int, end: Node, axis: int) -> Show:
        step, operand = scene.reader(end)
        return partial(
            attention.token_keeps_its_place, start=scene.step(start), time=time, step=step, operand=operand, axis=axis
        )

    batch = scene.call.inputs.batch
    for site in scene.sites:
        scores, mix = site.scores, site.mix
        axes = scores.own(site.query_side), scores.own(1 - site.query_side), mix.summed(mix.side(site.values))
        for end, axis in zip((site.queries, site.keys, site.values), axes, strict=True):
            for start in site.origin(end):
                if (found := Found.within(tuple(start.value.shape), batch, end.value.size(axis))) and not found.merged:
                    yield kept(start, found.time, end, axis)
        time = mix.in_result(mix.side(site.weights))
        if (
            found := Found.within(tuple(site.context.value.shape), batch, mix.node.value.size(time))
        ) and not found.merged:
            yield kept(mix.node, time, site.context, found.time)
        yield partial(attention.groups_match, at=scene.at(site), keys=scene.reader(site.keys)[1])


def _cross(scene: Scene) -> Iterator[Show]:
    """Queries follow the decoder's input. Keys and values do not: they follow the last sublayer of the encoder."""
    ends = [scene.step(merge.products[-1]) for merge in merges(scene.trace) if merge.total.sources == {"keys"}]
    unused = [path for path, m in scene.subject.modules.items() if isinstance(m, nn.Linear) and says("encoder", path)]
    for site in scene.sites[-1:] if scene.violation.part else scene.sites:
        for tensor, source in ((site.queries, "x"), (site.keys, "keys"), (site.values, "values")):
            step, operand = scene.reader(tensor)
            follows = partial(structure.follows, step=step, operand=operand)
            yield partial(follows, shuffled=scene.given("x"), due=source == "x")
            if source != "x" and not scene.subject.bare:
                yield from (partial(follows, bumped=last) for last in (ends or unused)[-1:])
            elif source != "x" and scene.given(source):
                yield partial(follows, shuffled=scene.given(source))


def _skips(scene: Scene) -> Iterator[Show]:
    layer, trace = scene.violation.part or "", scene.trace
    products = [node for node in trace.nodes if node.product and len(node.live) == 1 and inside(node.module, layer)]
    steps, end = [scene.step(node) for node in products], partial(structure.follows, step=layer or ROOT, operand=-1)
    yield partial(end, shuffled=scene.given("x", "keys"), silenced=steps)
    for site in scene.sites:
        if (projection := scene.reader(site.context)[0]) in steps:
            yield partial(end, bumped=projection, silenced=steps)
    if placement(trace) != "post-norm":
        yield partial(structure.passes_input_on, layer=layer, silenced=steps)


def _shape(scene: Scene) -> Iterator[Show]:
    subject, inputs = scene.subject, scene.call.inputs
    if scene.violation.part:
        yield partial(structure.keeps_shape, layer=scene.violation.part)
        return
    like = inputs.x if inputs.x.ndim > 2 else inputs.x[..., None]
    like = like if inputs.values is None else like[..., :1].expand(*like.shape[:-1], inputs.values.size(-1))
    due = subject.convention.layout.encode(like).shape
    free = subject.kind not in ("layer", "norm", "attention-function")
    groups = subject.convention.layout.groups
    yield partial(
        structure.output_has_shape,
        due=tuple(None if free and "D" in g else size for g, size in zip(groups, due, strict=True)),
    )


def _feed_forward(show: Callable[..., str | None], scene: Scene) -> Iterator[Show]:
    part = scene.part
    if not isinstance(part.obj, Replayed):
        yield partial(show, entries=[part.path], end=part.path)
        return
    trace, starts, end = part.obj.trace, list(part.obj.starts), part.obj.end
    whole = [s.path for s in trace.spans if s.path == part.path and s.given[:1] == starts and s.returned[:1] == [end]]
    products = [n for n in trace.among(end.ancestors) if n.product and n.live and n.index > starts[0].index]
    first = [n for n in products if not any(other.bit & n.live[0].ancestors for other in products)]
    *entries, last = (innermost(trace, node) for node in (*first, products[-1]))
    yield partial(show, entries=whole or entries, end=whole[0] if whole else last)


def _statistics(scene: Scene) -> Iterator[Show]:
    norm = scene.subject.obj
    stated = [v for name, v in attributes(norm).items() if role("constructor", name) == "eps" and isinstance(v, float)]
    starts_at_zero = {name: says("shift", name) or abs(weight.mean()) < 0.5 for name, weight in weights(norm).items()}
    neutral = {name: 0.0 if zero else 1.0 for name, zero in starts_at_zero.items()}
    (x,), family = scene.given("x").values(), re.search(r"the (layer|rms) norm", scene.violation.seen)
    if stated and family and x.size(-1) == scene.call.inputs.x.size(-1):
        yield partial(calls.statistics, x=x, neutral=neutral, centred=family[1] == "layer", eps=stated[0] or 1e-12)


def _affine(scene: Scene) -> Iterator[Show]:
    for name in scene.named[:1]:
        yield partial(calls.acts_per_feature, name=name)
        if says("shift", name):
            yield partial(calls.is_added_last, name=name)


def _tables(scene: Scene) -> Iterator[Show]:
    for path, _, name in (name.rpartition(".") for name in scene.named[:1]):
        tables = [each for each in held(scene.subject.modules[path]) if each == name or says("table", each)]
        yield partial(structure.tables_count, names=[join(path, each) for each in tables])


def _sinusoid(scene: Scene) -> Iterator[Show]:
    inputs = scene.call.inputs
    lengths, base = (inputs.length, inputs.length_of(True)), scene.subject.profile.value("base", 1e4)
    if scene.subject.profile.value("returns") in ("sum", "table"):
        groups, out = scene.subject.convention.layout.groups, float_tensors(scene.call.raw)[0]
        if out.size(-1) % 2 == 0 and groups[-1] == "D":
            yield partial(
                structure.gives_sinusoids, time=groups.index("T") if out.ndim == len(groups) else -2, base=base
            )
        return
    for _, table in added_tables(scene.trace, sites(scene.trace), lengths):
        shape = tuple(table.value.shape)
        yield partial(
            structure.adds_sinusoids, shape=shape, time=next(shape.index(n) for n in lengths if n in shape), base=base
        )


def _relative(scene: Scene) -> Iterator[Show]:
    for site in (site for site in scene.sites if not site.cross):
        yield partial(
            attention.scores_follow_distance,
            at=scene.at(site),
            projections=scene.projections(site, site.queries, site.keys),
        )


def _parameters(scene: Scene) -> Iterator[Show]:
    model = scene.subject.obj
    yield partial(training.weights_are_registered)
    for name in scene.named[:1]:
        if isinstance(stack := scene.subject.modules.get(name), nn.ModuleList | nn.Sequential):
            shared = [
                key
                for key, w in stack[-1].named_parameters()
                if w in set(stack[0].parameters()) and not says("table", key)
            ]
            yield partial(training.layers_are_distinct, stack=name, name=shared[0])
        else:
            yield partial(
                training.gets_gradient if name in dict(model.named_parameters()) else training.is_a_parameter, name=name
            )
    yield from _gradients(scene)


def _gradients(scene: Scene) -> Iterator[Show]:
    yield partial(training.gradients_match, given=scene.given("x", "keys", "values"))


def _untouched(scene: Scene) -> Iterator[Show]:
    given = {name: value for name, value in scene.call.arguments.items() if isinstance(value, Tensor)}
    yield partial(calls.arguments_untouched, given=given)


def _loss(scene: Scene) -> Iterator[Show]:
    for labels in scene.given("labels").values():
        yield partial(training.loss_is_shifted, labels=labels, shift=scene.subject.profile.value("loss_shift"))


RECIPES: dict[str, Callable[[Scene], Iterable[Show]]] = {
    "softmax.rows-sum-to-one": _rows,
    "softmax.stable": _stable,
    "attention.scale": _scale,
    "attention.matches-reference": _softmax,
    "attention.heads": _heads,
    "attention.cross": _cross,
    "mask.zero-weight": _hidden,
    "mask.window": _pattern,
    "causal.sees-past": _pattern,
    "residual.shape": _shape,
    "residual.skip-path": _skips,
    "ffn.position-wise": partial(_feed_forward, structure.position_wise),
    "ffn.nonlinear": partial(_feed_forward, structure.nonlinear),
    "norm.statistics": _statistics,
    "norm.affine": _affine,
    "position.order-matters": _tables,
    "position.sinusoid": _sinusoid,
    "position.relative": _relative,
    "mode.deterministic": lambda scene: [partial(calls.output_untouched, given=scene.given("x"))],
    "mode.inputs-untouched": _untouched,
    "grad.matches-numeric": _gradients,
    "grad.reaches-parameters": _parameters,
    "numerics.precision": lambda scene: [partial(structure.stays_in_float32)] * (scene.subject.dtype.itemsize >= 4),
    "loss.shift": _loss,
}
