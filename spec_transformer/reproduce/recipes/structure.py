"""Recipes for faults in how the parts of a layer or a model are joined."""

from collections.abc import Iterator
from functools import partial

from torch import nn

from ...data.names import says
from ...primitives.graph import Replayed
from ...primitives.stream import merges, placement
from ...subject.modules import inside
from ..shows import structure as show
from ..shows.watch import OUTPUT, RESULT
from .scene import Scene, Show, module_of

WIDTH_KEEPING_KINDS = ("layer", "norm", "attention-function")


def cross_attention(scene: Scene) -> Iterator[Show]:
    """Queries follow the decoder's input. Keys and values do not: they follow the memory, or the encoder's end."""
    decoder_input = scene.given("x")
    encoder_end = _encoder_end(scene)
    for site in scene.sites[-1:] if scene.violation.part else scene.sites:
        step, operand = scene.reader(site.queries)
        yield partial(show.follows, step=step, operand=operand, shuffled=decoder_input)
        for role, tensor in (("keys", site.keys), ("values", site.values)):
            step, operand = scene.reader(tensor)
            follows = partial(show.follows, step=step, operand=operand)
            yield partial(follows, shuffled=decoder_input, due=False)
            if scene.subject.bare and scene.given(role):
                yield partial(follows, shuffled=scene.given(role))
            elif not scene.subject.bare and encoder_end:
                yield partial(follows, bumped=encoder_end)


def _encoder_end(scene: Scene) -> str:
    """The encoder's last product. If the encoder never runs, its last linear layer."""
    ends = [scene.step(merge.products[-1]) for merge in merges(scene.trace) if merge.total.sources == {"keys"}]
    if not ends:
        modules = scene.subject.modules
        ends = [path for path in modules if isinstance(modules[path], nn.Linear) and says("encoder", path)]
    return ends[-1] if ends else ""


def skips(scene: Scene) -> Iterator[Show]:
    """With every projection of the layer silenced, only the skips can carry anything to its result."""
    layer = scene.violation.part or ""
    projections = [
        scene.step(node)
        for node in scene.trace.nodes
        if node.product and len(node.live) == 1 and inside(node.module, layer)
    ]
    result_follows = partial(show.follows, step=layer or OUTPUT, operand=RESULT)
    yield partial(result_follows, shuffled=scene.given("x", "keys"), silenced=projections)
    for site in scene.sites:
        output_projection, _ = scene.reader(site.context)
        if output_projection in projections:
            yield partial(result_follows, bumped=output_projection, silenced=projections)
    if placement(scene.trace) != "post-norm":
        yield partial(show.passes_input_on, layer=layer, silenced=projections)


def shape(scene: Scene) -> Iterator[Show]:
    if scene.violation.part:
        yield partial(show.keeps_shape, layer=scene.violation.part)
    else:
        yield partial(show.output_has_shape, due=_output_shape(scene))


def _output_shape(scene: Scene) -> tuple[int | None, ...]:
    """The shape that the output must have, in the target's layout, with None for a width that it may choose."""
    inputs, layout = scene.call.inputs, scene.subject.convention.layout
    like = inputs.x if inputs.x.ndim > 2 else inputs.x[..., None]
    if inputs.values is not None:
        like = like[..., :1].expand(*like.shape[:-1], inputs.values.size(-1))
    any_width = scene.subject.kind not in WIDTH_KEEPING_KINDS
    axes = zip(layout.groups, layout.encode(like).shape, strict=True)
    return tuple(None if any_width and "D" in axis else size for axis, size in axes)


def position_wise(scene: Scene) -> Iterator[Show]:
    entries, end = _feed_forward(scene)
    yield partial(show.position_wise, entries=entries, end=end)


def nonlinear(scene: Scene) -> Iterator[Show]:
    entries, end = _feed_forward(scene)
    yield partial(show.nonlinear, entries=entries, end=end)


def _feed_forward(scene: Scene) -> tuple[list[str], str]:
    """The modules that take the feed-forward's input, and the one that gives its result."""
    path, stretch = scene.part.path, scene.part.obj
    if not isinstance(stretch, Replayed) or _is_one_module(stretch, path):
        return [path], path
    products = [
        node
        for node in stretch.trace.among(stretch.end.ancestors)
        if node.product and node.live and node.index > stretch.starts[0].index
    ]
    first = [node for node in products if not any(other.bit & node.live[0].ancestors for other in products)]
    return [module_of(stretch.trace, node) for node in first], module_of(stretch.trace, products[-1])


def _is_one_module(stretch: Replayed, path: str) -> bool:
    return any(
        span.path == path and span.given[:1] == list(stretch.starts) and span.returned[:1] == [stretch.end]
        for span in stretch.trace.spans
    )
