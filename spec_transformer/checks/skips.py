"""residual.skip-path: the stream passes round every sublayer.

To silence a sublayer is to drop its products from the graph. What still reaches a later node then passes to it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ..data.case import Case
from ..data.results import in_any_layer
from ..primitives.graph import Node, Span, Trace
from ..primitives.probing import sites_in, trace_of
from ..primitives.products import mixers
from ..primitives.stream import (
    MOST_PROJECTIONS,
    Merge,
    fewest_products,
    holds_layer,
    layer_around,
    layers_around,
    merges,
    norms_around,
    placement,
)
from ..primitives.violation import Violation, required
from ..subject import Subject
from .needs import ATTENDS, LAYERED
from .registry import Need, check

SKIPS = Need(lambda subject: subject.profile.value("residual") != "none", "it is declared to have no skips")


@dataclass(frozen=True)
class Sums:
    """The residual sums of one recorded call."""

    subject: Subject
    trace: Trace
    merges: list[Merge]
    mixers: list[Node]


@check("residual.skip-path", LAYERED, ATTENDS, SKIPS, structural=True)
def skip_path(subject: Subject, case: Case) -> None:
    """Each attention has a skip, whose sum reaches the next layer: once, and not through a norm."""
    trace = trace_of(subject, case)
    sums = Sums(subject, trace, merges(trace), mixers(trace))
    attentions = [site.mix.node for site in sites_in(subject, trace)] or sums.mixers
    layers = {attention: layer for attention in attentions if (layer := _layer_of(sums, attention))}
    skips: dict[Merge, Node] = {}  # each with the first attention that it passes round
    for attention, layer in required(layers, "its attention is in no layer").items():
        skips.setdefault(_skip_round(sums, attention, layer), attention)
    for merge in skips:
        for end in _ends(sums, skips, merge):
            _expect_unbroken(sums, merge, end)
    _expect_single_skips(sums, list(skips))
    _expect_plain_skips(sums, list(skips))
    stated, found = subject.profile.value("residual"), placement(trace)
    if subject.profile.stated("residual") and stated in ("pre-norm", "post-norm") and found != stated:
        raise Violation(f"Its layers are {found or 'without norms'}, and are stated to be {stated}.", part="")


def _layer_of(sums: Sums, attention: Node) -> Span | None:
    """The layer that an attention belongs to, if it belongs to one: attention that pools has no skip."""
    around = layers_around(sums.trace, attention)
    with_sums = [span for span in around if any(merge.total in span for merge in sums.merges)]
    proper = [span for span in around if span in with_sums or holds_layer(sums.trace, span)]
    if around:
        return (proper or around)[0]
    stacked = any(step.isdigit() for step in attention.module.split("."))
    return sums.trace.spans[-1] if sums.trace.spans and (stacked or sums.subject.kind == "layer") else None


def _skip_round(sums: Sums, attention: Node, layer: Span) -> Merge:
    cause = "The attention's input is not added to its output."
    around = [merge for merge in sums.merges if attention in merge.inner and merge.skip.value.any()]
    if not around:
        advice = "" if sums.merges else " If its caller adds the skip, say --declare residual=none."
        raise Violation("With the attention silenced, its input does not pass on.", cause + advice, layer.path)
    on_stream = [merge for merge in around if layer.given and merge.total.shape == layer.given[0].shape]
    merge = (on_stream or around)[0]
    last = next((node for node in reversed(sums.mixers) if node in merge.inner), attention)
    if fewest_products(sums.trace, last, merge.branch) > MOST_PROJECTIONS:
        raise Violation("With the feed-forward silenced, the attention does not count.", cause, layer.path)
    return merge


def _ends(sums: Sums, skips: dict[Merge, Node], merge: Merge) -> Iterator[Node]:
    """Where this sum has to arrive: at its layer's output, and at the next attention of its stack."""
    layer, spans = layer_around(sums.trace, merge.total), sums.trace.spans
    ends = [layer.returned[0]] if layer else []
    following = dict(itertools.pairwise(skips)).get(merge)
    if following and following.fork.shape == merge.total.shape and _in_one_stack(skips[merge], skips[following]):
        projected = fewest_products(sums.trace, merge.total, following.fork) == 1  # as where a U-Net joins a long skip
        ends += [] if layer and projected else [following.fork]
    if sums.subject.kind == "layer" and spans and spans[-1].keeps_shape and (layer is None or len(skips) == 1):
        is_the_layer = spans[-1].given[0].passes_to(merge.fork)  # and does not project its input into one
        ends += spans[-1].returned[:1] if is_the_layer else []
    return filter(merge.total.feeds, ends)


def _in_one_stack(first: Node, second: Node) -> bool:
    for one, other in zip(first.module.split("."), second.module.split("."), strict=False):
        if one.isdigit() and other.isdigit():
            return True
        if one != other:
            break
    return False


def _expect_unbroken(sums: Sums, first: Merge, end: Node) -> None:
    """Each sum on the stream from `first` to `end` reaches `end` with every later sublayer silenced."""
    later = [m for m in sums.merges if first.total.passes_to(m.fork) and m.total.shape == end.shape]
    broken = [m for m in (first, *later) if m.total.feeds(end) and not m.total.passes_to(end)]
    if not broken:
        return
    merge, layer = broken[-1], layer_around(sums.trace, first.total)
    part = layer.path if layer else ""
    if merge.fork.passes_to(end):
        stale = (m.total for m in sums.merges if m.fork.index <= merge.fork.index < merge.total.index < m.total.index)
        seen = "With the next sublayer silenced, the one before it no longer counts."
        cause = "The next skip starts from the earlier sublayer's input, not from its result."
        raise Violation(seen, cause, part, next(stale, end).where)
    products = [node for node in sums.trace.between(merge.total, end) if node.product]
    name = "attention" if set(products) & set(sums.mixers) else "feed-forward"
    seen, cause = (
        f"With the {name} silenced, its input does not pass on.",
        f"The {name}'s input is not added to its output.",
    )
    raise Violation(seen, cause, part, products[-1].where if products[-1].module == part else None)


def _expect_single_skips(sums: Sums, skips: list[Merge]) -> None:
    """No layer's input is added inside it and again around it.

    The layers of a stack share their code, so that fault shows in each. Where the embeddings are mixed back into the
    stream, only the first layer seems to be passed twice.
    """
    stacks: dict[str, list[Merge | None]] = {}
    for inner in skips:
        stacks.setdefault(in_any_layer(inner.total.module), []).append(_second_skip(sums, skips, inner))
    for doubled in stacks.values():
        if (outer := doubled[0]) and all(doubled):
            seen = "With the attention silenced, its input passes on twice."
            cause = "The input is added inside the sublayer and again outside it."
            raise Violation(seen, cause, outer.total.module, outer.total.where)


def _second_skip(sums: Sums, skips: list[Merge], inner: Merge) -> Merge | None:
    """A sum around this one that adds the same input again, with no learned weight and within one layer."""
    own_layer = layer_around(sums.trace, inner.total)
    for outer in sums.merges:
        nested = inner.total.passes_to(outer.branch) and outer.fork.passes_to(inner.fork)
        if not nested or outer.total.shape != inner.total.shape:
            continue
        scalings = [node for node in sums.trace.between(outer.fork, outer.skip) if node.does("multiplication")]
        weighted = any(factor.learned for node in scalings for factor in node.constants)
        passed = [skip for skip in skips if skip.total in outer.inner]
        if not weighted and all(layer_around(sums.trace, skip.total) is own_layer for skip in passed):
            return outer
    return None


def _expect_plain_skips(sums: Sums, skips: list[Merge]) -> None:
    """In a pre-norm layer, no sublayer's norm lies on the stream itself."""
    trace = sums.trace
    if not trace.spans or sums.subject.profile.value("residual") == "normalised":
        return
    for merge in sums.merges:
        layer = layer_around(trace, merge.total) or trace.spans[-1]
        first = next((skip for skip in skips if skip.total in layer), None)
        if first is None or not (merge is first or first.total.passes_to(merge.fork)):
            continue
        norms, opening = norms_around(trace, merge, sums.merges), norms_around(trace, first, sums.merges)
        pre_norm = opening.before or (opening.carried and (layer.path or sums.subject.kind == "layer"))
        if pre_norm and norms.carried and not (norms.before or norms.after):
            raise Violation(
                "With its sublayers silenced, this pre-norm layer returns norm(x) and not x.",
                "The skip carries the normalised copy that the sublayer is fed, not the stream. "
                "If that is meant, say --declare residual=normalised.",
                layer.path,
                (first if opening.carried else merge).total.where,
            )
