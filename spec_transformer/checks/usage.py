"""grad.reaches-parameters: every weight is used, and gets a gradient."""

import itertools

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.names import says
from ..data.results import in_any_layer
from ..primitives.draws import noise
from ..primitives.gradients import gradients, output_along
from ..primitives.graph import Node, Trace
from ..primitives.probing import precise
from ..primitives.tolerance import widened
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.coverage import Coverage
from ..subject.mentions import named_attributes, only_named_by_code_that_ran
from ..subject.modules import children, inside, join, last_step, owner, parent_of, paths_to, weights
from .needs import DIFFERENTIABLE, WEIGHTED, declared_unused
from .registry import check

SMALL_STEP = 2**-11


@check("grad.reaches-parameters", WEIGHTED, DIFFERENTIABLE, structural=True)
def reaches_parameters(subject: Subject, case: Case) -> None:
    """A weight may go without a gradient if it only picks an expert, or if code that did not run here uses it."""
    subject = precise(subject)
    inputs = subject.draw(case, cross=not subject.bare)
    grads = gradients(subject, inputs, lambda out: noise(out, case, 4))
    idle = [name for name in weights(subject.obj) if name in grads and grads[name] is None]
    if missed := [name for name in idle if not declared_unused(subject, name)]:
        coverage, mentioned = Coverage.of(subject.obj), _mentioned(subject)
        with coverage.recording():
            trace = record(subject.fresh(), inputs)
        read = {node.name: node for node in trace.nodes if node.redo is None}
        read_in_any_layer = set(map(in_any_layer, read))
        _expect_chosen_experts_run(subject, trace, missed)
        for name in missed:
            if name not in read:
                _expect_mentioned(subject, name, mentioned)
                if in_any_layer(name) not in read_in_any_layer:
                    _expect_run(subject, name, read_in_any_layer, coverage)
            elif users := [node for node in trace.nodes if read[name] in node.parents and node.sources]:
                _expect_result_used(subject, trace, name, users, grads)
                _expect_no_effect(subject, inputs, name, case)


def _expect_result_used(
    subject: Subject, trace: Trace, name: str, users: list[Node], grads: dict[str, Tensor | None]
) -> None:
    if not any(map(trace.reaches_output, users)):
        trained = [other for other, grad in grads.items() if grad is not None]
        lost = next(path for path in paths_to(name) if not any(inside(other, path) for other in trained))
        cause = f"What `{lost}` computes never reaches the output."
        raise Violation(f"`{name}` gets no gradient.", cause, owner(subject.modules, parent_of(lost)))


def _expect_no_effect(subject: Subject, inputs: Inputs, name: str, case: Case) -> None:
    direction, usual = {name: noise(weights(subject.obj)[name], case)}, widened(subject(inputs))
    nearby = (output_along(subject, inputs, direction, step) for step in (SMALL_STEP, -SMALL_STEP))
    if not any(torch.equal(out, usual) for out in nearby):
        raise Violation(f"`{name}` affects the output and gets no gradient.", context=inputs)


def _expect_mentioned(subject: Subject, name: str, mentioned: set[str]) -> None:
    unknown = (path for path in paths_to(name) if not last_step(path).isdigit() and last_step(path) not in mentioned)
    dead = next(unknown, None)
    if dead and not _is_template(subject, dead):
        cause = f"No code uses `{dead}`. If that is meant, say --declare 'unused={dead}*'."
        raise Violation(f"`{name}` gets no gradient.", cause, parent_of(dead))


def _expect_chosen_experts_run(subject: Subject, trace: Trace, missed: list[str]) -> None:
    """An expert is idle if no token chose it. One that is some token's first choice must run."""
    for span in trace.spans:
        for name, holder in children(span.module):
            if not isinstance(holder, nn.ModuleList | nn.ModuleDict):
                continue
            experts = [join(span.path, f"{name}.{key}") for key, expert in children(holder) if weights(expert)]
            for index in _first_choices(trace.within(span), len(experts)):
                own = [weight for weight in weights(subject.obj) if inside(weight, experts[index])]
                if own and set(own) <= set(missed) and not any(inside(s.path, experts[index]) for s in trace.spans):
                    cause = f"The router picks expert {index} for some token, and that expert is never run."
                    raise Violation(f"`{own[0]}` gets no gradient.", cause, span.path)


def _first_choices(nodes: list[Node], experts: int) -> list[int]:
    for node in nodes:
        picks = node.name in ("argmax", "topk") and not node.value.is_floating_point()
        if picks and node.sources and node.parents[0].shape[-1] == experts:
            return node.parents[0].value.argmax(-1).unique().tolist()
    return []


def _mentioned(subject: Subject) -> set[str]:
    """The attributes that its code names, and the keys of experts, which it computes."""
    modules = list(subject.modules.values())
    experts = [m for m in modules if isinstance(m, nn.ModuleDict) and len(m) > len(set(map(type, m.values()))) == 1]
    return {*named_attributes(modules), *itertools.chain.from_iterable(experts)}


def _expect_run(subject: Subject, name: str, read: set[str], coverage: Coverage) -> None:
    """A module that only lines which ran have named, and that took no part, takes none in any call.

    That does not follow if some optional argument was never passed.
    """
    idle = next(path for path in paths_to(name) if not any(inside(other, in_any_layer(path)) for other in read))
    if idle not in subject.modules or "untried" in subject.profile:
        return
    if only_named_by_code_that_ran(list(subject.modules.values()), last_step(idle), coverage):
        cause = f"`{idle}` is never called, though every line that names it runs."
        raise Violation(f"`{name}` gets no gradient.", cause, parent_of(idle))


def _is_template(subject: Subject, path: str) -> bool:
    """A layer that was only kept to be copied into a stack."""
    layer = subject.modules.get(path)
    if layer is None or not layer._modules or not says("layer", last_step(path)):
        return False
    return sum(type(other) is type(layer) for other in subject.modules.values()) > 1
