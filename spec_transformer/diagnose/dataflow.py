"""Results and gradients that go nowhere."""

from collections.abc import Iterator
from typing import Any

import torch

from ..primitives.draws import usual_inputs
from ..primitives.graph import Node, Trace
from ..primitives.probing import fullest_trace, precise
from ..primitives.sites import sites
from ..primitives.trace import record
from ..subject import Inputs, Port
from ..subject.code import source
from ..subject.routes import made_causal
from .failure import Failure


def discarded_mask(failure: Failure) -> None:
    """`scores.masked_fill(...)` on a line of its own changes nothing."""
    subject, way = precise(failure.subject), failure.way
    inputs, _ = usual_inputs(subject, subject.probe, way if isinstance(way, Port) else None)
    trace = record(subject.fresh(), made_causal(subject, inputs, "flag") if way == "flag" else inputs)
    scores = [site.scores.node for site in sites(trace)]
    for node in _discarded(trace):
        if node.does("fill", "addition") and any(product.passes_to(node) for product in scores):
            failure.blame(
                node, f"The masked scores are thrown away: `{node.name}` returns them, and nothing keeps them."
            )
            return


def discarded_table(failure: Failure) -> None:
    trace = fullest_trace(failure.subject)
    for node in _discarded(trace) if trace else []:
        if node.does("addition") and node.constants:
            failure.blame(node, "The table is added on this line, and the sum is thrown away.")
            return


def _discarded(trace: Trace) -> Iterator[Node]:
    """Activations that no operation uses and no module returns."""
    used = {parent for node in trace.nodes for parent in node.parents}
    used.update(trace.returned, *(span.returned for span in trace.spans))
    return (node for node in trace.nodes if node.sources and node.redo and not node.written and node not in used)


def detached(failure: Failure) -> None:
    """A softmax by hand rightly detaches its maximum."""
    if not isinstance(failure.violation.context, Inputs):
        return
    trace = record(precise(failure.subject).fresh(), failure.violation.context)
    for node in trace.nodes:
        cuts = node.does("detachment") and (node.sources or node.learned) and trace.reaches_output(node)
        if cuts and not (node.parents[0].does("maximum") or node.parents[0].name == "logsumexp"):
            fed = {
                name for site in sites(trace) for name, operand in site.operands.items() if node.passes_to(operand.node)
            }
            what = f"The {fed.pop()} are" if len(fed) == 1 else "A tensor on this line is"
            failure.blame(node, f"{what} detached, so no gradient flows through.")
            return


def custom_backward(failure: Failure) -> None:
    violation = failure.violation
    if not isinstance(violation.context, Inputs):
        return
    out = precise(failure.subject).fresh().run(violation.context.tracked(), grad=True).out
    for step in _backward_steps(out):
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            function = vars(type(step))["_forward_cls"]
            violation.cause = f"The hand-written backward of `{function.__name__}` does not match its forward."
            violation.where = source(function.backward)
            return


def _backward_steps(out: torch.Tensor) -> Iterator[Any]:
    """Those of autograd's graph, nearest to the output first."""
    steps, seen = [out.grad_fn], {out.grad_fn, None}
    for step in steps:
        yield step
        following = [other for other, _ in getattr(step, "next_functions", ()) if other not in seen]
        seen.update(following)
        steps += following
