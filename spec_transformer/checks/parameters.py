"""grad.reaches-parameters: every weight is registered, used, trained, and its layer's own."""

import fnmatch
import inspect
import itertools

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.names import says
from ..primitives.probing import precise, trace_of
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.modules import attributes, children, inside, join, owner, weights
from .draws import noise
from .grad import DIFFERENTIABLE, STEPS, gradients, output_along
from .registry import Need, check, require

WEIGHTED = Need("it has no weights", lambda subject: any(w.requires_grad for w in weights(subject.obj).values()))


def declared_unused(subject: Subject, name: str) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in subject.profile.value("unused", "").split("+"))


@check(
    "grad.reaches-parameters",
    Need(
        "it has no weights", lambda subject: isinstance(subject.obj, nn.Module) and subject.kind != "attention-function"
    ),
    structural=True,
)
def weights_are_registered(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    registered = {id(weight) for weight in subject.obj.parameters()}
    owners = {
        join(path, name): path
        for path, module in subject.modules.items()
        for name in (*attributes(module), *module._parameters)
    }
    trace = trace_of(subject, case)
    used = [
        node
        for node in trace.nodes
        if node.redo is None and not node.sources and any(node.bit & out.ancestors for out in trace.returned)
    ]
    require(registered or any(node.learned or node.name in owners for node in used), "it has no weights")
    for node in used:
        if isinstance(node.value, nn.Parameter) and id(node.value) not in registered:
            holder = next(
                (
                    join(path, name.partition(".")[0])
                    for path, module in subject.modules.items()
                    for name, _ in children(module)
                    if "." in name
                ),
                "",
            )
            if node.name:
                cause = f"`{holder}` is a plain list or dict, which parameters() and eval() miss. Use nn.ModuleList."
                raise Violation(
                    f"`{node.name}` is used and is not among the parameters.",
                    cause,
                    holder.rpartition(".")[0],
                    root=True,
                )
            user = next(other for other in trace.nodes if node in other.parents)
            raise Violation(
                "A weight is used that is not among the parameters.",
                "It is made during the call, or kept where torch does not look.",
                user.module,
                user.where,
                root=True,
            )
        plain = node.name in owners and not isinstance(node.value, nn.Parameter) and node.value.is_floating_point()
        if (
            plain
            and node.value.ndim
            and (node.learned or says("weight", node.name.rpartition(".")[2]))
            and node.value.ndim < 3
            and not declared_unused(subject, node.name)
            and not _is_mask(node.value)
        ):
            raise Violation(
                f"`{node.name}` is used as a weight and is not among the parameters.",
                "It is a plain tensor. Wrap it in nn.Parameter.",
                owners[node.name],
            )


def _is_mask(tensor: Tensor) -> bool:
    return (
        tensor.ndim == 2
        and tensor.size(0) == tensor.size(1)
        and torch.equal(tensor.diagonal(1), tensor[0, 1].expand(len(tensor) - 1))
    )


@check("grad.reaches-parameters", WEIGHTED, DIFFERENTIABLE, structural=True)
def reaches_parameters(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=not subject.bare)
    grads = gradients(subject, inputs, lambda out: noise(out, case, 4))
    missed = [
        name
        for name in weights(subject.obj)
        if name in grads and grads[name] is None and not declared_unused(subject, name)
    ]
    if not missed:
        return
    trace = record(subject.fresh(), inputs)
    read = {node.name: node for node in trace.nodes if node.redo is None}
    mentioned = {word for module in subject.modules.values() for word in _words_outside_constructor(type(module))}
    mentioned |= {
        key
        for module in subject.modules.values()
        if isinstance(module, nn.ModuleDict) and says("experts", type(module).__name__)
        for key in module
    }
    for name in missed:
        users = [node for node in trace.nodes if read.get(name) in node.parents and node.sources]
        if users and not any(node.bit & out.ancestors for node in users for out in trace.returned):
            steps = name.split(".")
            prefixes = (".".join(steps[:i]) for i in range(1, len(steps) + 1))
            lost = next(p for p in prefixes if all(grads[other] is None for other in grads if inside(other, p)))
            cause = f"What `{lost}` computes never reaches the output."
            raise Violation(f"`{name}` gets no gradient.", cause, owner(subject.modules, lost.rpartition(".")[0]))
        if users and _counts(subject, inputs, name, case):
            raise Violation(f"`{name}` affects the output and gets no gradient.", context=inputs)
        steps = [step for step in name.split(".") if not step.isdigit()]
        dead = next((step for step in steps if step not in mentioned), None)
        if dead and name not in read and not _is_template(subject, name, dead):
            path = name[: name.index(dead) + len(dead)]
            raise Violation(
                f"`{name}` gets no gradient.",
                f"No code uses `{path}`. If that is meant, say --declare 'unused={path}*'.",
                path.rpartition(".")[0],
            )


def _counts(subject: Subject, inputs: Inputs, name: str, case: Case) -> bool:
    """Whether small changes of a weight move the output. Those of one that only picks an expert do not."""
    direction = {name: noise(weights(subject.obj)[name], case)}
    usual = subject(inputs).double()
    return all(not torch.equal(output_along(subject, inputs, direction, step), usual) for step in (STEPS[2], -STEPS[2]))


def _is_template(subject: Subject, name: str, step: str) -> bool:
    """A layer that was only kept to be copied into a stack."""
    module = subject.modules.get(name[: name.index(step) + len(step)])
    return bool(
        module is not None
        and module._modules
        and sum(type(other) is type(module) for other in subject.modules.values()) > 1
        and says("layer", step)
    )


def _words_outside_constructor(cls: type) -> set[str]:
    members = [
        member
        for base in cls.__mro__[:-2]
        for name, member in vars(base).items()
        if "init" not in name and "reset" not in name
    ]
    functions = [
        inspect.unwrap(getattr(member, "fget", member))
        for member in members
        if inspect.isfunction(getattr(member, "fget", member))
    ]
    codes, words = [function.__code__ for function in functions if hasattr(function, "__code__")], set()
    for code in codes:
        codes += [inner for inner in code.co_consts if inspect.iscode(inner)]
        words |= {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    return words


@check(
    "grad.reaches-parameters",
    WEIGHTED,
    Need("its layers are declared shared", lambda s: not s.profile.value("shared_layers")),
    structural=True,
)
def layers_are_distinct(subject: Subject, case: Case) -> None:
    stacks = {
        path: m for path, m in subject.modules.items() if isinstance(m, nn.ModuleList | nn.Sequential) and len(m) > 1
    }
    require(stacks, "it has no stack")
    for path, stack in stacks.items():
        layers = [layer for layer in stack._modules.values() if layer is not None]
        for (i, first), (j, second) in itertools.combinations(enumerate(layers[:8]), 2):
            own = {id(w) for w in first.parameters() if w.requires_grad}
            shared = [name for name, w in second.named_parameters() if id(w) in own and not says("table", name)]
            if shared and type(first) is type(second):
                cause = (
                    "The list holds one layer object several times."
                    if first is second
                    else f"They were given the same `{shared[0].rpartition('.')[0]}`, not copies."
                )
                raise Violation(
                    f"Layers {i} and {j} of `{path}` have the same weights.",
                    f"{cause} If that is meant, say --declare shared_layers=true.",
                    path.rpartition(".")[0],
                )
