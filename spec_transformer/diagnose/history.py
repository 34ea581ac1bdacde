"""Causes that a recorded call shows directly: randomness, state, writes, mixed samples and cut gradients."""

from dataclasses import replace
from typing import Any

import torch

from ..checks.draws import dressed
from ..data.case import Case
from ..primitives.probing import precise, probe_inputs
from ..primitives.sites import sites
from ..primitives.tolerance import gap, largest
from ..primitives.trace import Node, Trace, record
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.modules import attributes, join, source


def _blame(node: Node, violation: Violation, cause: str) -> None:
    violation.cause, violation.part, violation.where = cause, node.module, node.where


def randomness(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    inputs, traces = dressed(subject, case, port)[0], (Trace(), Trace())
    for seed, trace in enumerate(traces):
        subject.fresh().under(trace.recording).run(inputs, seed=seed)
    for a, b in zip(traces[0].nodes, traces[1].nodes, strict=False):
        if (
            a.name == b.name
            and a.value.shape == b.value.shape
            and not torch.equal(a.value.nan_to_num(), b.value.nan_to_num())
            and "empty" not in a.name
        ):
            dropout = "Dropout stays on in eval mode: this call is not told the mode."
            _blame(
                a,
                violation,
                dropout if "dropout" in a.name else f"`{a.name or 'a new weight'}` draws random numbers in eval mode.",
            )
            return


def _state(subject: Subject) -> dict[str, str]:
    """A fingerprint of each attribute and buffer."""
    return {
        join(path, name): repr((value.shape, value.sum().item()) if isinstance(value, torch.Tensor) else value)
        for path, module in subject.modules.items()
        for name, value in {**attributes(module), **module._buffers}.items()
        if not callable(value)
    }


def stale_state(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    if violation.cause:
        return
    copy = subject.fresh()
    before = _state(copy)
    copy(replace(dressed(subject, case, port)[0], offset=5 * (subject.kind == "position" and bool(subject.cache))))
    for name, value in _state(copy).items():
        if before.get(name) != value:
            violation.cause = f"A call leaves `{name}` behind, and a later call with other inputs uses it."
            violation.part, violation.where = name.rpartition(".")[0], None
            return


def written_argument(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    trace = record(subject, dressed(subject, case, port)[0])
    for node in trace.nodes:
        if (
            node.written
            and (node.parents[0].redo is None or node.parents[0].name == "view")
            and not node.parents[0].name.count(".")
        ):
            _blame(node, violation, f"{violation.cause[:-1]}, by `{node.name}`.")
            return


def mixed_batch(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    """Follow a change of sample 0 through the graph, to the first operation after which it has left its sample."""
    if violation.cause:
        return
    subject = precise(subject)
    inputs = probe_inputs(subject)
    first = (torch.arange(inputs.batch) == 0)[:, None].expand(-1, inputs.length)
    traces = [record(subject.fresh(), given) for given in (inputs, subject.redraw(inputs, first))]
    over_batch = next((site for site in sites(traces[0]) if site.matrix().shape[1:] == (inputs.batch,) * 2), None)
    for a, b in zip(traces[0].nodes, traces[1].nodes, strict=False):
        shape = list(a.value.shape)
        if a.sources and a.value.shape == b.value.shape and shape.count(inputs.batch) == 1 and inputs.length in shape:
            moved = gap(a.value, b.value).nan_to_num(0, 0).movedim(shape.index(inputs.batch), 0)[1:]
            if moved.max() > 1e-4 * largest(a.value):
                reshaped = a.name in ("view", "reshape")
                cause = (
                    f"A {a.name} to {tuple(shape)} deals one sample's tokens to the others; the axes need a transpose."
                    if reshaped
                    else f"`{a.name}` mixes the samples."
                )
                if over_batch and not reshaped:
                    break
                _blame(a, violation, cause)
                return
    if over_batch:
        _blame(
            over_batch.softmax,
            violation,
            "Attention runs across the batch: its batch and time axes are swapped, as when batch_first is missing.",
        )


def cut_gradient(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    if not isinstance(violation.context, Inputs):
        return
    subject = precise(subject)
    trace = record(subject.fresh(), violation.context)
    peaks = ("max", "amax", "logsumexp")
    cuts = [
        n
        for n in trace.nodes
        if n.name in ("detach", "data") and (n.sources or n.learned) and n.parents[0].name not in peaks
    ]
    for node in (node for node in cuts if any(node.bit & out.ancestors for out in trace.returned)):
        named = {
            name
            for site in sites(trace)
            for name in ("queries", "keys", "values")
            if getattr(site, name).free & node.bit
        }
        what = f"The {named.pop()} are" if len(named) == 1 else "A tensor on this line is"
        _blame(node, violation, f"{what} detached, so no gradient flows through.")
        return
    tracked = violation.context.map(lambda t: t.clone().requires_grad_(t.is_floating_point()))
    todo, seen = [subject.fresh().run(tracked, grad=True).out.grad_fn], set()
    for function in todo:
        if isinstance(function, torch.autograd.function.BackwardCFunction):
            custom: Any = vars(type(function))["_forward_cls"]
            violation.cause = f"The hand-written backward of `{custom.__name__}` does not match its forward."
            violation.where = source(custom.backward)
            return
        fresh = [
            following for following, _ in getattr(function, "next_functions", ()) if following and following not in seen
        ]
        seen.update(fresh)
        todo += fresh
