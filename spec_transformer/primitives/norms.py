"""The norms in a recorded call, found by what they compute: a tensor is divided by a statistic of its own squares."""

from dataclasses import dataclass

from .graph import Node, Span, Trace

LARGEST_EPS = 1e-2


@dataclass(frozen=True)
class Norm:
    """One call of a norm: a module, one of torch's functions, or a few lines of arithmetic."""

    start: Node
    end: Node
    span: Span | None = None  # the module's call, if the norm is a module

    @property
    def by_hand(self) -> bool:
        """Whether it is arithmetic within some larger module or function."""
        return self.span is None and not self.end.does("norm")


def norms_in(trace: Trace) -> list[Norm]:
    if "norms" not in trace.memo:
        trace.memo["norms"] = _find_norms(trace)
    return trace.memo["norms"]


def is_called_a_norm(span: Span) -> bool:
    return "norm" in span.type_name.lower()


def _find_norms(trace: Trace) -> list[Norm]:
    """A module that is called a norm counts whatever it computes, so that one which divides by nothing is checked."""
    inline = []
    for node in trace.nodes:
        if node.does("norm") and node.live:
            inline.append(Norm(node.parents[0], node))
        elif start := _rescaled_input(trace, node):
            inline.append(Norm(start, node))

    modules = []
    for span in trace.spans:
        if span.module._modules or not span.keeps_shape:
            continue
        inside = [norm for norm in inline if norm.end in span]
        if len(inside) == len(span.returned) > 1:  # one module for the norms of queries and keys, with their gains
            if is_called_a_norm(span):
                both = [Norm(norm.start, end) for norm, end in zip(inside, span.returned, strict=True)]
                inline = [*(norm for norm in inline if norm not in inside), *both]
        elif is_called_a_norm(span) or (len(inside) == 1 and _adds_only_gain_and_shift(trace, span, inside[0])):
            modules.append(Norm(span.given[0], span.returned[0], span))
            inline = [norm for norm in inline if norm not in inside]
    return sorted([*modules, *inline], key=lambda norm: norm.end.index)


def _rescaled_input(trace: Trace, node: Node) -> Node | None:
    """If the node is `x / f(mean(x^2))` in any spelling, the tensor x, from before any mean was subtracted."""
    if not (node.does("multiplication", "division") and len(node.live) == 2 and node.value.is_floating_point()):
        return None
    statistic, scaled = sorted(node.live, key=lambda operand: operand.value.numel())
    size = scaled.value.numel()
    if statistic.value.numel() == size or size != node.value.numel():
        return None
    shared = [other for other in trace.among(statistic.free & scaled.free) if other.value.numel() == size]
    if not shared or not shared[-1].sources:
        return None
    start = shared[-1]
    steps = trace.between(start, statistic)
    if not (any(step.does("reduction") for step in steps) and any(map(_squares, steps))) or any(map(_clips, steps)):
        return None
    if start.does("subtraction") and len(start.live) == 2 and start.live[1].does("reduction"):
        start = start.live[0]
    stretch = trace.between(start, node)
    own = {start, *stretch}
    closed = all(own.issuperset(step.live) and not (step.product or step.does("exponential")) for step in stretch)
    return start if closed else None


def _squares(node: Node) -> bool:
    if node.does("multiplication"):
        return len(node.live) == 2 and node.live[0] is node.live[1]
    return node.does("square")


def _clips(node: Node) -> bool:
    """Whether it bounds the statistic by more than an eps, so that short vectors are left as they are."""
    bounds = [value for value in (*node.args, *node.kwargs.values()) if isinstance(value, int | float)]
    return node.name.startswith(("clamp", "clip")) and any(bound > LARGEST_EPS for bound in bounds)


def _adds_only_gain_and_shift(trace: Trace, span: Span, norm: Norm) -> bool:
    """Whether the module does nothing but that norm, casts, reshapes, and one gain and shift per feature."""
    core = set(trace.between(norm.start, norm.end))
    for node in trace.between(span.given[0], span.returned[0]):
        if node in core:
            continue
        per_feature = all(constant.value.squeeze().ndim <= 1 for constant in node.constants)
        affine = node.does("multiplication", "addition") and per_feature
        if len(node.live) > 1 or not (affine or node.does("cast", "imitation", "reshape", "transposition", "layout")):
            return False
    has_weights = any(True for _ in span.module.parameters())
    return norm.by_hand or has_weights


def statistic_axes(trace: Trace, norm: Norm) -> list[int]:
    """The axes of the norm's input along which a change of one number spreads."""
    bumped = norm.start.value.clone()
    bumped[(0,) * bumped.ndim] += 3
    before, after = (trace.replay(norm.end, {norm.start: x}) for x in (norm.start.value, bumped))
    if before.shape != bumped.shape:
        return []
    moved = (before.nan_to_num() != after.nan_to_num()).nonzero()
    return [axis for axis in range(bumped.ndim) if moved[:, axis].any()]
