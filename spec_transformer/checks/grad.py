"""grad: training sees the function that is computed, and every weight."""

import fnmatch
import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.names import says
from ..primitives.formula import expect_finite, expect_formula
from ..primitives.probing import precise, trace_of
from ..primitives.tolerance import MULTIPLE
from ..primitives.trace import record
from ..primitives.violation import Inapplicable, Violation
from ..subject import Inputs, Port, Subject
from ..subject.inputs import spread
from ..subject.modules import attributes, children, inside, join, owner, weights
from .draws import dressed, noise, unmasked_or_ports
from .needs import PLAIN_FUNCTION
from .oracle import oracle
from .registry import Need, check, require

STEPS = (2**-7, 2**-9, 2**-11, 2**-5)  # the last two are tried only before a failure is reported
WEIGHTED = Need("it has no weights", lambda subject: any(w.requires_grad for w in weights(subject.obj).values()))
DIFFERENTIABLE = Need("it has no backward pass", lambda subject: subject.facts.get("differentiable", True))
FINE = Need("16 bits are too few for finite differences", lambda subject: precise(subject).dtype.itemsize >= 4)


def gradients(subject: Subject, inputs: Inputs, upstream: Callable[[Tensor], Tensor]) -> dict[str, Tensor | None]:
    """Of the float inputs and the trainable weights, by name."""
    tracked = inputs.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))
    leaves = {name: t for name, t in {**tracked.tensors(), **weights(subject.obj)}.items() if t.requires_grad}
    require(leaves, "nothing in it takes a gradient")
    out = subject.fresh().run(tracked, grad=True).out
    if not out.requires_grad:
        forward = getattr(subject.obj, "forward", subject.obj)
        require(not hasattr(forward, "__wrapped__") and not out.is_inference(), "it is written for inference only")
        require(subject.profile.value("returns") != "bias", "nothing in it takes a gradient")
        raise Violation("Its output has no gradient at all.", "The output is detached from the graph.", part="")
    try:
        out.backward(upstream(out))
        return {name: leaf.grad for name, leaf in leaves.items()}
    except NotImplementedError as error:
        raise Inapplicable("it has no backward pass") from error
    except RuntimeError as error:
        require("not implemented" not in str(error), "it has no backward pass")
        in_place = "A tensor that the backward pass needs is changed in place." * ("inplace" in str(error))
        raise Violation(
            f"The backward pass raised RuntimeError: {str(error).splitlines()[0][:160]}", in_place, part=""
        ) from error
    finally:
        for leaf in leaves.values():
            leaf.grad = None


def _directions(subject: Subject, inputs: Inputs, case: Case) -> dict[str, dict[str, Tensor]]:
    """One random direction for each float input, and one for all weights together."""
    floats = {name: t for name, t in inputs.tensors().items() if t.is_floating_point()}
    found = {name: {name: noise(t, case, 5 + i)} for i, (name, t) in enumerate(floats.items())}
    trainable = {name: w for name, w in weights(subject.obj).items() if w.requires_grad}
    along = {
        name: noise(w, case, 9 + i) * w.detach().square().mean().sqrt() / 2
        for i, (name, w) in enumerate(trainable.items())
    }
    for path, module in subject.modules.items():
        if isinstance(module, nn.Embedding) and module.padding_idx is not None:  # torch gives that row no gradient
            along[next((name for name, w in trainable.items() if w is module.weight), "")] = (
                along.get(next((name for name, w in trainable.items() if w is module.weight), ""), module.weight)
                .detach()
                .index_fill(0, torch.tensor([module.padding_idx], device=module.weight.device), 0)
            )
    along.pop("", None)
    return found | ({"weights": along} if along else {})


def _moved(subject: Subject, inputs: Inputs, direction: dict[str, Tensor], step: float) -> Tensor:
    given, held = inputs.tensors(), weights(subject.obj)
    saved = {name: held[name].data for name in direction if name not in given}
    try:
        for name, data in saved.items():
            held[name].data = data + step * direction[name]
        return subject(
            replace(inputs, **{name: t + step * direction[name] for name, t in given.items() if name in direction})
        ).double()  # type: ignore[arg-type]
    finally:
        for name, data in saved.items():
            held[name].data = data


@check("grad.matches-numeric", DIFFERENTIABLE, FINE, over=lambda subject: unmasked_or_ports(subject)[:2], most=2)
def matches_numeric(subject: Subject, case: Case, port: Port | None) -> None:
    """The error of a finite difference is measured by how far two steps disagree."""
    subject = precise(subject)
    inputs, rows = dressed(subject, case, port, flag=True)
    out = subject(inputs)
    require(out.isfinite().all(), "its output is not finite")
    upstream = noise(out, case, 4) * spread(rows, out)
    grads = gradients(subject, inputs, lambda out: upstream)
    for name, grad in grads.items():
        if grad is not None and not grad.isfinite().all():
            raise Violation(f"The gradient of `{name}` is not finite, though the output is.", part="")
    decided = False
    for name, direction in _directions(subject, inputs, case).items():
        analytic = sum(
            float((grad.double() * along).sum()) for key, along in direction.items() if (grad := grads[key]) is not None
        )
        slopes: list[float] = []
        for step in STEPS:
            change = (_moved(subject, inputs, direction, step) - _moved(subject, inputs, direction, -step)) / (2 * step)
            slopes.append(float((change * upstream).sum()))
            rounding = torch.finfo(subject.dtype).eps * float((out * upstream).norm()) / STEPS[1]
            allowed = MULTIPLE / 2 * (max(slopes) - min(slopes)) + MULTIPLE * rounding
            if len(slopes) > 1 and min(abs(slope - analytic) for slope in slopes) <= allowed:
                decided |= allowed < float((change * upstream).norm()) / 2
                break
        else:
            subject_of = "the weights" if name == "weights" else f"`{subject.convention.roles.get(name, name)}`"
            seen = f"Along a random change of {subject_of}, autograd gives the slope {analytic:.4g} and finite differences give {slopes[1]:.4g}."
            raise Violation(seen, context=inputs)
    require(decided, "its output jumps too much for finite differences")


@check(
    "grad.matches-numeric",
    DIFFERENTIABLE,
    PLAIN_FUNCTION,
    Need("", lambda subject: subject.dtype.itemsize < 4),
    over=unmasked_or_ports,
)
def matches_reference_gradient(subject: Subject, case: Case, port: Port | None) -> None:
    """In 16 bits the float64 reference stands in for finite differences."""
    inputs, _ = dressed(subject, case, port, flag=True)
    expected = oracle(subject, inputs)
    upstream = noise(inputs.x, case, 4) * spread(expected.rows, inputs.x)
    grads = gradients(subject, inputs, lambda out: upstream)
    for name in inputs.tensors():

        def formula(dtype: torch.dtype, name: str = name) -> Tensor:
            tracked = inputs.map(lambda t: t.to(dtype, copy=True).requires_grad_())
            with torch.enable_grad():
                return torch.autograd.grad(
                    replace(expected, inputs=tracked)(dtype), getattr(tracked, name), upstream.to(dtype)
                )[0]

        grad = torch.zeros_like(getattr(inputs, name)) if grads[name] is None else grads[name]
        expect_finite(grad, "In the gradient")  # type: ignore[arg-type]
        expect_formula(
            grad,
            formula,
            f"the gradient of `{subject.convention.roles[name]}` at {{place}} differs from the reference's",
            subject.dtype,
            magnitude=1.0,
        )  # type: ignore[arg-type]


def _exempt(subject: Subject, name: str) -> bool:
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
                cause = f"`{holder}` is a plain list or dict, so parameters(), eval() and to() miss what it holds. Use nn.ModuleList."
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
            and not _exempt(subject, node.name)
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
        name for name in weights(subject.obj) if name in grads and grads[name] is None and not _exempt(subject, name)
    ]
    if not missed:
        return
    trace = record(subject.fresh(), inputs)
    read = {node.name: node for node in trace.nodes if node.redo is None}
    mentioned = {word for module in subject.modules.values() for word in _words_outside_constructor(type(module))}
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
    return all(not torch.equal(_moved(subject, inputs, direction, step), usual) for step in (STEPS[2], -STEPS[2]))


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
