"""The recorded calls that discovery and the structural checks share."""

from dataclasses import replace

import torch
from torch import Tensor

from ..data.case import Case
from ..data.results import in_any_layer
from ..subject import Inputs, Refused, Subject
from .graph import Trace
from .norms import norms_in
from .sites import Site, sites
from .trace import record
from .violation import Inapplicable, Untestable, require

MOST_ADDED = 8  # tokens that a model puts beside its input


def precise(subject: Subject) -> Subject:
    """The subject in float32 at least, if it runs so: structure is the same in every dtype, and easier to read."""
    return subject.cast(torch.float32) if subject.half and "dtype" not in subject.profile else subject


def probe_inputs(subject: Subject, cross: bool = False, case: Case | None = None) -> Inputs:
    """Inputs at the probe's sizes, from the case's seed."""
    return subject.draw(replace(subject.probe, seed=(case or subject.probe).seed), cross)


def traced(subject: Subject, cross: bool = False, case: Case | None = None) -> Trace | None:
    """One recorded call at the probe's sizes, on a copy with nothing cached. None if it does not run when watched."""
    subject = precise(subject)
    cross = subject.needs_memory or (cross and subject.memory is not None)

    def make() -> Trace | None:
        try:
            return record(subject.fresh(), probe_inputs(subject, cross, case))
        except Refused:
            return None

    return subject.once(("trace", cross, (case or subject.probe).seed), make)


def fullest_trace(subject: Subject, case: Case | None = None) -> Trace | None:
    """The recorded call that runs the most of the target: a layer is given a memory, and an attention attends to x."""
    return traced(subject, not subject.bare, case)


def trace_of(subject: Subject, case: Case) -> Trace:
    """For a check, which cannot do without."""
    trace = fullest_trace(subject, case)
    if trace is None:
        raise Untestable("the target raises an exception while its operations are recorded")
    return trace


def sites_in(subject: Subject, trace: Trace | None) -> list[Site]:
    return subject.once(("sites", trace), lambda: sites(trace)) if trace else []


def overwritten(trace: Trace | None) -> set[str]:
    """The paths of the target's own tensors into which a call writes activations, as into a KV cache."""
    paths = set()
    for node in trace.nodes if trace else []:
        if node.written and node.sources:
            while node.parents:
                node = node.parents[0]
            if node.redo is None and node.name and not node.sources:
                paths.add(node.name)
    return paths


def has_vocabulary_size(subject: Subject, out: Tensor) -> bool:
    """Whether the output has one number for each row of a table in which the tokens are looked up, and is no norm's."""
    sizes = {subject.facts.get("vocabulary"), subject.facts.get("vocab")}
    trace = traced(subject)
    if trace is None:
        return out.size(-1) in sizes
    for node in trace.nodes:
        if node.does("lookup") and node.live and not node.live[0].value.is_floating_point():
            sizes.update(len(table.value) for table in node.constants if table.value.ndim == 2)
    results = [node for node in trace.returned if node.shape[-1:] == out.shape[-1:]][:1]
    hidden_states = any(norm.end.passes_to(result) for norm in norms_in(trace) for result in results)
    return out.size(-1) in sizes and not hidden_states


def predicts_tokens(subject: Subject) -> bool:
    """Whether it is a model from tokens to logits over its vocabulary."""
    if not subject.stream.tokens or subject.pooled:
        return subject.last_only
    return has_vocabulary_size(subject, subject(probe_inputs(subject)))


def added_tokens(subject: Subject) -> tuple[int, int]:
    """How many tokens of its own, such as a class token, it puts before and after its input."""
    return subject.once("added tokens", lambda: _added_tokens(precise(subject)))


def _added_tokens(subject: Subject) -> tuple[int, int]:
    """The first attention has that many more queries. A change of the first token shows where the input's begin."""
    site = next(iter(sites_in(subject, traced(subject))), None) if subject.layered else None
    if site is None or subject.needs_memory:
        return 0, 0
    axis, length = site.time_axis("queries"), subject.probe.length
    count = site.queries.shape[axis] - length
    if not 0 < count <= MOST_ADDED:
        return 0, 0
    inputs = probe_inputs(subject)
    changed = subject.redraw(inputs, (torch.arange(length) == 0).expand(inputs.batch, -1))
    queries = sites(record(subject.fresh(), changed))[0].queries.value
    before = min(int((queries - site.queries.value).abs().movedim(axis, 0).flatten(1).sum(1).argmax()), count)
    return before, count - before


def computed_in_torch(found: list[Site]) -> list[Site]:
    """The sites whose softmax is the target's own. A check of a stand-in's softmax could not fail."""
    own = [site for site in found if not site.stand_in]
    require(own or not found, "its softmax is inside a kernel, which can be checked by itself")
    return own


def sites_of(subject: Subject, case: Case) -> list[Site]:
    """For a check, which does not apply without."""
    every = sites_in(subject, fullest_trace(subject, case))
    found = [site for site in every if in_any_layer(site.softmax.module) not in subject.set_aside]
    if not found:
        raise Inapplicable("no softmax attention can be seen in it")
    return found
