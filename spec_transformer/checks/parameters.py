"""grad.reaches-parameters: every weight is registered, and its layer's own."""

import itertools

from torch import Tensor, nn

from ..data.case import Case
from ..data.names import says
from ..primitives.graph import Node, Trace
from ..primitives.probing import precise, trace_of
from ..primitives.violation import Violation, require, required
from ..subject import Subject
from ..subject.modules import attributes, children, join, last_step, parent_of
from .needs import WEIGHTED, declared_unused
from .registry import Need, check

MOST_LAYERS = 8  # of a stack, that are compared in pairs
MODULE = Need(
    lambda subject: isinstance(subject.obj, nn.Module) and subject.kind != "attention-function", "it has no weights"
)
UNSHARED = Need(lambda subject: not subject.profile.value("shared_layers"), "its layers are declared shared")


@check("grad.reaches-parameters", MODULE, structural=True)
def weights_are_registered(subject: Subject, case: Case) -> None:
    """An optimiser sees only what `parameters()` returns."""
    subject = precise(subject)
    trace, registered = trace_of(subject, case), set(map(id, subject.obj.parameters()))
    plain = {join(path, name) for path, module in subject.modules.items() for name in attributes(module)}
    used = [node for node in trace.nodes if node.redo is None and not node.sources and trace.reaches_output(node)]
    require(registered or any(node.learned or node.name in plain for node in used), "it has no weights")
    for node in used:
        if isinstance(node.value, nn.Parameter):
            if id(node.value) not in registered:
                raise _unregistered(subject, trace, node)
        elif node.name in plain and _meant_as_weight(node) and not declared_unused(subject, node.name):
            seen = f"`{node.name}` is used as a weight and is not among the parameters."
            raise Violation(seen, "It is a plain tensor. Wrap it in nn.Parameter.", parent_of(node.name))


def _unregistered(subject: Subject, trace: Trace, weight: Node) -> Violation:
    if not weight.name:
        user = next(node for node in trace.nodes if weight in node.parents)
        cause = "It is made during the call, or kept where torch does not look."
        return Violation(
            "A weight is used that is not among the parameters.", cause, user.module, user.where, root=True
        )
    entries = (
        join(path, name) for path, module in subject.modules.items() for name, _ in children(module) if "." in name
    )
    holder = next(map(parent_of, entries), "")
    cause = f"`{holder}` is a plain list or dict, which parameters() and eval() miss. Use nn.ModuleList."
    return Violation(f"`{weight.name}` is used and is not among the parameters.", cause, parent_of(holder), root=True)


def _meant_as_weight(node: Node) -> bool:
    """A vector or matrix that takes a gradient or is named like a weight. GPT-2 calls its mask `bias`."""
    shaped = node.value.is_floating_point() and node.value.ndim in (1, 2) and not _is_mask(node.value)
    return shaped and (node.learned or says("weight", last_step(node.name)))


def _is_mask(tensor: Tensor) -> bool:
    square = tensor.ndim == 2 and tensor.size(0) == tensor.size(1)
    return square and tensor.diagonal(1).unique().numel() == 1


@check("grad.reaches-parameters", WEIGHTED, UNSHARED, structural=True, supplement=True)
def layers_are_distinct(subject: Subject, case: Case) -> None:
    stacks = {path: m for path, m in subject.modules.items() if isinstance(m, nn.ModuleList | nn.Sequential)}
    for path, stack in required(stacks, "it has no stack").items():
        layers = [layer for layer in stack._modules.values() if layer is not None][:MOST_LAYERS]
        for (i, first), (j, second) in itertools.combinations(enumerate(layers), 2):
            if cause := _sharing(first, second):
                seen = f"Entries {i} and {j} of `{path}` have the same weights."
                raise Violation(seen, f"{cause} If that is meant, say --declare shared_layers=true.", parent_of(path))


def _sharing(first: nn.Module, second: nn.Module) -> str:
    """Layers may rightly share a position table."""
    own = {id(weight) for weight in first.parameters() if weight.requires_grad}
    shared = [name for name, weight in second.named_parameters() if id(weight) in own and not says("table", name)]
    if not shared or type(first) is not type(second):
        return ""
    if first is second:
        return "The list holds one layer object several times."
    return f"They were given the same `{parent_of(shared[0])}`, not copies."
