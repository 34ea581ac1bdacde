"""Why a call depends on more than its arguments, or changes them."""

from dataclasses import replace

import torch

from ..checks.mode import other_offset
from ..primitives.draws import usual_inputs
from ..primitives.trace import record
from ..subject import Inputs, Subject
from ..subject.modules import attributes, join, parent_of
from .failure import Failure

SEEDS = 6  # on a case of a few numbers, two seeds often drop the same ones


def _inputs(failure: Failure) -> Inputs:
    return usual_inputs(failure.subject, failure.case, failure.way)[0]


def randomness(failure: Failure) -> None:
    """The first operation whose result depends on the seed."""
    traces = [record(failure.subject.fresh(), _inputs(failure), seed) for seed in range(SEEDS)]
    for node, *twins in zip(*(trace.nodes for trace in traces), strict=False):
        comparable = [twin for twin in twins if (node.name, node.shape) == (twin.name, twin.shape)]
        differs = any(not torch.equal(node.value.nan_to_num(), twin.value.nan_to_num()) for twin in comparable)
        if differs and "empty" not in node.name:
            if "dropout" in node.name:
                failure.blame(node, "Dropout stays on in eval mode: this call is not told the mode.")
            else:
                failure.blame(node, f"`{node.name or 'a new weight'}` draws random numbers in eval mode.")
            return


def stale_state(failure: Failure) -> None:
    """The first attribute that a call changes."""
    copy, violation = failure.subject.fresh(), failure.violation
    before = _fingerprints(copy)
    copy(replace(_inputs(failure), offset=other_offset(copy)))
    if changed := [name for name, value in _fingerprints(copy).items() if before.get(name) != value]:
        violation.cause = f"A call leaves `{changed[0]}` behind, and a later call with other inputs uses it."
        violation.part, violation.where = parent_of(changed[0]), None


def _fingerprints(subject: Subject) -> dict[str, str]:
    return {
        join(path, name): repr((value.shape, value.sum().item()) if isinstance(value, torch.Tensor) else value)
        for path, module in subject.modules.items()
        for name, value in {**attributes(module), **module._buffers}.items()
        if not callable(value)
    }


def written_argument(failure: Failure) -> None:
    """The first write to a tensor that was there before the call and is no module's, or to a view."""
    for node in record(failure.subject, _inputs(failure)).nodes:
        operand = node.parents[0] if node.written and node.parents else None
        if operand and (operand.redo is None or operand.name == "view") and "." not in operand.name:
            failure.blame(node, f"`{failure.violation.context}` is changed in place, by `{node.name}`.")
            return
