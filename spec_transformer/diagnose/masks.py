"""Why a mask does not do its job, as far as its effect on the output tells."""

import math
from dataclasses import replace

from torch import Tensor

from ..primitives.dependence import everywhere, movement, picture, positions, strengths
from ..primitives.draws import for_port, holes, real_rows, right_padding, with_holes
from ..primitives.padding import expect_hidden
from ..primitives.probing import precise, probe_inputs
from ..primitives.sites import sites
from ..primitives.tolerance import beyond_rounding
from ..primitives.trace import record
from ..primitives.violation import fails
from ..subject import Inputs, Port, Subject
from ..subject.masks import OPPOSITE
from ..subject.routes import always_causal
from .failure import LARGEST_PICTURE, Failure
from .mask_sites import look_inside


def mask_fault(failure: Failure) -> None:
    subject, port, violation = precise(failure.subject), failure.way, failure.violation
    if not isinstance(port, Port):
        return
    plain = probe_inputs(subject, port.memory)
    keep = holes(subject, plain, subject.probe, port)
    idle, out = subject(plain.unmasked_by(port)), subject(plain.masked(port, keep))
    changed = _moved(subject, out, idle)
    if not out[real_rows(subject, plain, port, keep)].isfinite().all() and subject(plain).isfinite().all():
        violation.cause = _inverted(subject, plain, port, keep)
    elif changed.any():
        violation.cause = (
            _inverted(subject, plain, port, keep)
            or _other_sample(subject, plain, port)
            or _on_queries(subject, port, changed, keep)
        )
    elif port.per_sample and _moved(subject, subject(plain.masked(port, keep[:1])), idle).any():
        violation.cause = (
            f"{port.title} hides a key only where all samples hide it, as if the longest length held for all."
        )
        return
    else:
        violation.cause = f"{port.title} has no effect: the output is the same whatever it hides."
    if not (violation.cause and changed.any()):
        look_inside(subject, plain, port, keep, violation)


def _moved(subject: Subject, out: Tensor, usual: Tensor) -> Tensor:
    """(B, T): the outputs that differ clearly."""
    return beyond_rounding(movement(out, usual) / 4, usual, subject.precision)


def _inverted(subject: Subject, plain: Inputs, port: Port, keep: Tensor) -> str:
    def hides(form: Port) -> bool:
        return not fails(expect_hidden, subject, plain.masked(form, keep), form, keep)

    opposite = OPPOSITE.get(port.meaning or "")
    if opposite and hides(port.with_slots(meaning=opposite)) and not hides(port):
        return f"{port.title} is inverted: it hides keys as {opposite}, and should as {port.meaning}."
    return ""


def _other_sample(subject: Subject, plain: Inputs, port: Port) -> str:
    """A key that one sample hides moves another sample, which that key's content does not."""
    if not port.per_sample:
        return ""
    idle = subject(plain.unmasked_by(port))
    for owner in range(plain.batch):
        keep = everywhere(plain, port.memory)
        keep[owner, -1 if port.right_only else 1] = False
        by_mask = _moved(subject, subject(plain.masked(port, keep)), idle).any(1)
        by_content = _moved(subject, subject(subject.redraw(plain, ~keep, port.memory).unmasked_by(port)), idle).any(1)
        others = [sample for sample in range(plain.batch) if by_mask[sample] and sample != owner]
        if others and not by_content[others].any():
            return (
                f"Sample {others[0]} gets sample {owner}'s mask in some or all heads: it is tiled or broadcast wrongly."
            )
    return ""


def _on_queries(subject: Subject, port: Port, changed: Tensor, keep: Tensor) -> str:
    if subject.bare and not (port.memory or (changed & keep).any()):
        return f"{port.title} is applied to the queries, not the keys: only the padded rows change."
    return ""


def off_by_one(failure: Failure) -> None:
    """Of three real keys, two or four are read."""
    subject, port, real = failure.subject, failure.way, 3
    if not isinstance(port, Port) or port.pad_id is not None:
        return
    plain = probe_inputs(subject, port.memory)
    reads = strengths(subject, plain.masked(port, positions(plain, port.memory) < real), port.memory) > 0
    read = (reads if port.memory else reads[:, :real]).flatten(0, 1).any(0).nonzero().flatten().tolist()
    for count, what in (
        (real + 1, "The first padded key is still read"),
        (real - 1, "The last real key is hidden too"),
    ):
        if read == list(range(count)):
            failure.violation.cause = f"{what}: the comparison with the length is off by one."


def early_maximum(failure: Failure) -> None:
    """A softmax by hand that takes each row's maximum over hidden scores too."""
    subject, way = precise(failure.subject), failure.way
    inputs = with_holes(subject, subject.probe, way)[0] if isinstance(way, Port) else probe_inputs(subject)
    for site in sites(record(subject, replace(inputs, causal=way == "flag"))):
        steps = [node for node in site.path if node.does("maximum", "fill") and node.index < site.softmax.index]
        if steps and steps[0].does("maximum") and any(node.does("fill") for node in steps):
            cause = "Each row's maximum is taken before masking, so a large hidden score drowns the others."
            failure.blame(steps[0], cause)
            return


def spread_nan(failure: Failure) -> None:
    subject, case, port, numbers = failure.subject, failure.case, failure.way, failure.violation.numbers
    if numbers is None or all(map(math.isfinite, numbers[:2])):
        return
    plain = for_port(subject, case, port)
    keep = right_padding(subject, plain, case, port)
    for padding in (keep, keep.flip(1)):
        for site in sites(record(subject, plain.masked(port, padding))):
            if site.logits.value.isneginf().all(-1).any() and site.weights.value.isnan().any():
                cause = "A padded query has every key at -inf, so its softmax is NaN, which then spreads."
                failure.blame(site.softmax, cause)
                return


def pooling(failure: Failure) -> None:
    """No part with a result per position shows the fault."""
    violation = failure.violation
    if failure.subject.pooled and violation.spreads and not (violation.part or violation.vague):
        violation.cause = "The pooling counts the padded positions."


def draw(failure: Failure) -> None:
    """The first sample that reads a hidden key."""
    subject, case, port = failure.subject, failure.case, failure.way
    if not isinstance(port, Port) or port.pad_id is not None or max(case.length, case.memory) > LARGEST_PICTURE:
        return
    inputs, keep = with_holes(subject, case, port)
    rows = real_rows(subject, inputs, port, keep)[..., None]
    observed = rows & (strengths(subject, inputs, port.memory) > 0)
    expected = rows & keep[:, None]
    if always_causal(subject) and not (port.memory or subject.pooled):
        expected = expected.tril()
    sample = int((observed & ~expected).flatten(1).any(1).int().argmax())
    axes = f"sample {sample}; rows: real outputs, columns: keys"
    failure.violation.picture = picture(expected[sample], observed[sample], axes)
