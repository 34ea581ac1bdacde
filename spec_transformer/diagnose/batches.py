"""Why a sample depends on its neighbours, or on its place in the batch."""

from torch import Tensor

from ..primitives.dependence import first_sample
from ..primitives.graph import Node
from ..primitives.probing import precise, probe_inputs
from ..primitives.sites import sites
from ..primitives.tolerance import finite_gap, largest
from ..primitives.trace import record
from ..subject import Inputs
from .failure import Failure

NOTICEABLE = 1e-4  # of a tensor's magnitude


def mixed_samples(failure: Failure) -> None:
    """Follow a change of sample 0 through the graph, to the first operation after which it has left its sample."""
    subject = precise(failure.subject)
    inputs = probe_inputs(subject)
    usual, changed = (
        record(subject.fresh(), given) for given in (inputs, subject.redraw(inputs, first_sample(inputs)))
    )
    twins = zip(usual.nodes, changed.nodes, strict=False)
    mixer = next((node for node, twin in twins if _later_samples_differ(node, twin.value, inputs)), None)
    over_batch = next((site for site in sites(usual) if site.is_square(inputs.batch)), None)
    if mixer and mixer.does("reshape"):
        what = f"A {mixer.name} to {tuple(mixer.shape)}"
        failure.blame(mixer, f"{what} deals one sample's tokens to the others; the axes need a transpose.")
    elif over_batch:
        cause = "Attention runs across the batch: its batch and time axes are swapped, as when batch_first is missing."
        failure.blame(over_batch.softmax, cause)
    elif mixer:
        failure.blame(mixer, f"`{mixer.name}` mixes the samples.")


def table_by_sample(failure: Failure) -> None:
    """With equal samples, the first operation after which they differ."""
    subject = precise(failure.subject)
    inputs = probe_inputs(subject).samples([0] * subject.probe.batch)
    for node in record(subject.fresh(), inputs).nodes:
        axis = _batch_axis(node, inputs)
        if axis is not None and _later_samples_differ(node, node.value.narrow(axis, 0, 1).expand(node.shape), inputs):
            if node.constants and not node.product:
                failure.blame(node, "Each sample meets another row of a table: it is indexed by the batch axis.")
            return


def _batch_axis(node: Node, inputs: Inputs) -> int | None:
    whole = (
        node.sources and node.shape.count(inputs.batch) == 1 and {inputs.length, inputs.length_of(True)} & {*node.shape}
    )
    return node.shape.index(inputs.batch) if whole else None


def _later_samples_differ(node: Node, other: Tensor, inputs: Inputs) -> bool:
    axis = _batch_axis(node, inputs)
    if axis is None or node.shape != other.shape:
        return False
    return bool(finite_gap(node.value, other).movedim(axis, 0)[1:].max() > NOTICEABLE * largest(node.value))
