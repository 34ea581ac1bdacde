"""residual: the stream keeps its shape, and passes round every sublayer."""

import itertools

from ..data.case import Case
from ..data.names import says
from ..primitives.probing import sites_in, trace_of
from ..primitives.sites import between, mixers
from ..primitives.stream import Merge, layer_around, merges, norms_around, placement
from ..primitives.trace import Node, Span, Trace
from ..primitives.violation import Violation
from ..subject import Misshapen, Subject
from ..subject.modules import type_name
from .needs import ATTENDS, LAYERED
from .registry import Need, check, require

ALONE = " If its caller adds the skip, say --declare residual=none."
SKIPS = Need("it is declared to have no skips", lambda subject: subject.profile.value("residual") != "none")


@check("residual.shape")
def keeps_shape(subject: Subject, case: Case) -> None:
    """A model may change the width, and so may a single head."""
    inputs = subject.draw(case, cross=bool(case.memory))
    try:
        out = subject(inputs)
    except Misshapen as error:
        raise Violation(f"{str(error)[0].upper()}{str(error)[1:]}.", _squeezed(case), part="") from None
    due = {"layer": inputs.x, "norm": inputs.x, "attention-function": inputs.values}.get(subject.kind)
    if due is not None and out.size(-1) != due.size(-1):
        raise Violation(f"An input of width {due.size(-1)} gave an output of width {out.size(-1)}.", part="")


def _squeezed(case: Case) -> str:
    return "An axis of size 1 is lost, as by a squeeze() that names no axis." * (1 in (case.batch, case.length))


@check("residual.shape", LAYERED, structural=True)
def layers_keep_shape(subject: Subject, case: Case) -> None:
    trace = trace_of(subject, case)
    totals = [merge.total for merge in merges(trace)]
    for span in trace.spans:
        stacked = span.path.rpartition(".")[2].isdigit() and subject.profile.value("input") != "image"
        if stacked and span.given and span.returned and any(total in span for total in totals) and not span.keeps_shape:
            shapes = [tuple(nodes[0].value.shape) for nodes in (span.given, span.returned)]
            if not any(given.value.shape == out.value.shape for given in span.given for out in span.returned):
                raise Violation(f"An input of shape {shapes[0]} gave {shapes[1]}.", part=span.path)


def _products_between(trace: Trace, start: Node, end: Node) -> int:
    """On the path with the fewest."""
    counts = {start: 0}
    for node in between(trace, start, end):
        counts[node] = min((counts[parent] for parent in node.parents if parent in counts), default=0) + node.product
    return counts.get(end, 0)


def _in_one_stack(first: str, second: str) -> bool:
    for a, b in zip(first.split("."), second.split("."), strict=False):
        if a.isdigit() and b.isdigit():
            return True
        if a != b:
            return False
    return False


def _owner(trace: Trace, node: Node, subject: Subject) -> Span | None:
    """The layer that an attention belongs to, if it belongs to one: attention that pools has no skip."""
    around = [span for span in trace.spans if node in span and span.keeps_shape]
    named = [
        s for s in around if s.path and (s.path.rpartition(".")[2].isdigit() or says("layer", type_name(s.module)))
    ]
    named = [
        s for s in named if not says("attention", type_name(s.module)) or says("layer", type_name(s.module))
    ] or named
    listed = any(step.isdigit() for step in node.module.split("."))
    return next(iter(named), trace.spans[-1] if trace.spans and (subject.kind == "layer" or listed) else None)


@check("residual.skip-path", LAYERED, ATTENDS, SKIPS, structural=True)
def skip_path(subject: Subject, case: Case) -> None:
    """With a sublayer's products silenced, what remains of the graph must still carry the stream."""
    trace = trace_of(subject, case)
    found = merges(trace)
    anchors = [site.mix.node for site in sites_in(subject, trace)] or mixers(trace)
    anchors = [node for node in anchors if _owner(trace, node, subject)]
    require(anchors, "its attention is in no layer")
    own: dict[Merge, Node] = {}
    for anchor in anchors:
        around = [merge for merge in found if anchor in merge.inner and merge.skip.value.any()]
        stream = _owner(trace, anchor, subject).given[0].value.shape  # type: ignore[union-attr]
        merge = min(around, key=lambda merge: merge.total.value.shape != stream, default=None)
        last = max(
            (node for node in mixers(trace) if merge and node in merge.inner), key=lambda n: n.index, default=anchor
        )
        if merge is None or _products_between(trace, last, merge.branch) > 2:
            owner = _owner(trace, anchor, subject)
            assert owner is not None
            seen = (
                "With the attention silenced, its input does not pass on."
                if merge is None
                else "With the feed-forward silenced, the attention does not count."
            )
            raise Violation(seen, "The attention's input is not added to its output." + ALONE * (not found), owner.path)
        own.setdefault(merge, anchor)
    for (merge, anchor), following in itertools.zip_longest(own.items(), list(own)[1:]):
        layer = layer_around(trace, merge.total)
        ends = [layer.returned[0]] if layer else []
        if (
            following
            and _in_one_stack(anchor.module, own[following].module)
            and following.fork.value.shape == merge.total.value.shape
        ):
            ends.append(following.fork)
        if subject.kind == "layer" and trace.spans and trace.spans[-1].keeps_shape and (layer is None or len(own) == 1):
            ends.append(trace.spans[-1].returned[0])
        for end in (end for end in ends if end.ancestors & merge.total.bit):
            _expect_unbroken(trace, found, merge, end, layer.path if layer else "")
    _expect_single_skips(found, list(own))
    _expect_plain_skips(subject, trace, found, list(own))


def _expect_unbroken(trace: Trace, found: list[Merge], first: Merge, end: Node, part: str) -> None:
    """Each sum on the stream from `first` to `end` reaches `end` with every later sublayer silenced."""
    chain = [
        m
        for m in found
        if m is first
        or (m.fork.free & first.total.bit and m.total.index <= end.index and m.total.value.shape == end.value.shape)
    ]
    for merge in reversed(chain):
        if end.free & merge.total.bit or not end.ancestors & merge.total.bit:
            continue
        if end.free & merge.fork.bit:
            stale = next(
                (m.total for m in found if m.fork.index <= merge.fork.index and m.total.index > merge.total.index), end
            )
            seen = "With the next sublayer silenced, the one before it no longer counts."
            raise Violation(
                seen, "The next skip starts from the earlier sublayer's input, not from its result.", part, stale.where
            )
        breaking = next(node for node in reversed(between(trace, merge.total, end)) if node.product)
        name = (
            "attention" if any(node in between(trace, merge.total, end) for node in mixers(trace)) else "feed-forward"
        )
        raise Violation(
            f"With the {name} silenced, its input does not pass on.",
            f"The {name}'s input is not added to its output.",
            part,
            breaking.where if breaking.module == part else None,
        )


def _expect_single_skips(found: list[Merge], attending: list[Merge]) -> None:
    for inner, outer in itertools.combinations(found, 2):
        if (
            inner in attending
            and outer.branch.free & inner.total.bit
            and inner.fork.free & outer.fork.bit
            and outer.total.value.shape == inner.total.value.shape
        ):
            raise Violation(
                "With the attention silenced, its input passes on twice.",
                "The input is added inside the sublayer and again outside it.",
                outer.total.module,
                outer.total.where,
            )


def _expect_plain_skips(subject: Subject, trace: Trace, found: list[Merge], attending: list[Merge]) -> None:
    stated = subject.profile.value("residual") if subject.profile.stated("residual") else None
    for merge in found if trace.spans else []:
        layer = layer_around(trace, merge.total) or trace.spans[-1]
        first = next((other for other in attending if other.total in layer), None)
        if (
            first is None
            or merge.total.index < first.total.index
            or not (merge is first or merge.fork.free & first.total.bit)
        ):
            continue
        norms, opening = norms_around(trace, merge, found), norms_around(trace, first, found)
        pre_norm = opening.before or (opening.carried and (layer.path or subject.kind == "layer"))
        if norms.carried and pre_norm and not (norms.before or norms.after) and stated != "normalised":
            raise Violation(
                "With its sublayers silenced, this pre-norm layer returns norm(x) and not x.",
                "The skip carries the normalised copy that the sublayer is fed, not the stream. "
                "If that is meant, say --declare residual=normalised.",
                layer.path,
                ((opening.carried and first.total) or merge.total).where,
            )
    if stated in ("pre-norm", "post-norm") and placement(trace) != stated:
        raise Violation(
            f"Its layers are {placement(trace) or 'without norms'}, and are stated to be {stated}.", part=""
        )
