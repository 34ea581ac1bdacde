"""Why a mask does not do its job."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..checks.draws import for_port, holes, real_rows, right_padding
from ..checks.mask import expect_hidden, padded
from ..data.case import Case
from ..primitives.dependence import everywhere, movement, picture, positions, strengths
from ..primitives.formula import fails
from ..primitives.probing import precise, probe_inputs
from ..primitives.scores import logits_at, visible
from ..primitives.sites import Site, sites
from ..primitives.tolerance import MULTIPLE, floor
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Inputs, Port, Subject
from ..subject.convention import leaves
from ..subject.masks import OPPOSITE
from ..subject.modules import inside
from ..subject.parts import visits
from ..subject.routes import always_causal

LARGEST_PICTURE = 24


def _moved(subject: Subject, a: Tensor, b: Tensor) -> Tensor:
    return (movement(a, b) > 4 * MULTIPLE * floor(b, subject.dtype)).cpu()


def mask_fault(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    if not isinstance(port, Port) or violation.cause:
        return
    subject = precise(subject)
    plain = probe_inputs(subject, port.memory)
    keep = holes(subject, plain, subject.probe, port)
    idle, masked = plain.masked(port, everywhere(plain, port.memory)), plain.masked(port, keep)
    changed = _moved(subject, subject(masked), subject(idle))
    if not subject(masked)[real_rows(subject, plain, port, keep)].isfinite().all() and subject(plain).isfinite().all():
        violation.cause = _inverted(subject, plain, port, keep)
    elif (
        not changed.any()
        and port.per_sample
        and _moved(subject, subject(plain.masked(port, keep[:1])), subject(idle)).any()
    ):
        violation.cause = (
            f"`{port.name}` hides a key only where all samples hide it, as if the longest length held for all."
        )
        return
    elif not changed.any():
        violation.cause = f"`{port.name}` has no effect: the output is the same whatever it hides."
    else:
        violation.cause = _inverted(subject, plain, port, keep) or _other_sample(subject, plain, port)
        if (
            not violation.cause
            and not (port.memory or subject.pooled or port.pad_id is not None)
            and not (changed & keep).any()
            and subject.bare
        ):
            violation.cause = f"`{port.name}` is applied to the queries, not the keys: only the padded rows change."
    if not violation.cause or not changed.any():
        _at_sites(subject, idle, masked, port, violation)


def early_maximum(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    """A softmax by hand that takes each row's maximum over hidden scores too."""
    subject = precise(subject)
    inputs = padded(subject, subject.probe, way)[0] if isinstance(way, Port) else probe_inputs(subject)
    for site in sites(record(subject, replace(inputs, causal=way == "flag"))):
        peak = next((node for node in site.path if node.name in ("max", "amax")), None)
        masks = [
            node for node in site.path if node.name in ("masked_fill", "where") and node.index < site.softmax.index
        ]
        if peak and masks and peak.index < masks[0].index:
            violation.cause = "Each row's maximum is taken before masking, so a large hidden score drowns the others."
            violation.part, violation.where = peak.module, peak.where
            return


def off_by_one(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    if violation.cause or not isinstance(port, Port) or port.pad_id is not None:
        return
    plain = probe_inputs(subject, port.memory)
    keep = positions(plain, port.memory) < 3
    read = (
        (strengths(subject, plain.masked(port, keep), port.memory) > 0)[:, : None if port.memory else 3].any(1).any(0)
    )
    if read.nonzero().flatten().tolist() in ([0, 1], [0, 1, 2, 3]):
        which = "The first padded key is still read" if read[3] else "The last real key is hidden too"
        violation.cause = f"{which}: the comparison with the length is off by one."


def _inverted(subject: Subject, plain: Inputs, port: Port, keep: Tensor) -> str:
    if not port.slots or port.slots[0].meaning not in OPPOSITE:
        return ""
    other = replace(port, slots=tuple(replace(slot, meaning=OPPOSITE[slot.meaning]) for slot in port.slots))
    inputs = plain.masked(other, keep)
    if fails(lambda: expect_hidden(subject, inputs, other, keep)) or not fails(
        lambda: expect_hidden(subject, plain.masked(port, keep), port, keep)
    ):
        return ""
    return (
        f"`{port.name}` is inverted: it hides keys as {other.slots[0].meaning}, and should as {port.slots[0].meaning}."
    )


def _other_sample(subject: Subject, plain: Inputs, port: Port) -> str:
    if not port.per_sample or plain.batch < 2:
        return ""
    everything = everywhere(plain, port.memory)
    idle = subject(plain.masked(port, everything))
    for owner in range(plain.batch):
        keep = everything.clone()
        keep[owner, -1 if port.right_only else 1] = False
        others = [
            s
            for s in _moved(subject, subject(plain.masked(port, keep)), idle).any(1).nonzero().flatten().tolist()
            if s != owner
        ]
        content = subject(subject.redraw(plain, ~keep, port.memory).masked(port, everything))
        if others and not _moved(subject, content, idle)[others].any():
            return (
                f"Sample {others[0]} gets sample {owner}'s mask in some or all heads: it is tiled or broadcast wrongly."
            )
    return ""


def _at_sites(subject: Subject, idle: Inputs, masked: Inputs, port: Port, violation: Violation) -> None:
    """Give each attention the same scores with and without the mask, and see what the mask does to them."""
    keys = "keys" if port.memory or subject.headed else "x"
    pairs = zip(sites(record(subject.fresh(), idle)), sites(record(subject.fresh(), masked)), strict=False)
    pairs_here = [
        (a, b)
        for a, b in pairs
        if (keys in b.keys.sources and ("x" in b.keys.sources) == (keys == "x"))
        and a.logits.value.shape == b.logits.value.shape
    ]
    causes = [(site, _treatment(before, site, port)) for before, site in pairs_here]
    for site, cause in causes:
        if cause:
            unmasked = "never reaches" in cause
            if not (unmasked and violation.cause and not site.softmax.module):
                violation.cause = cause
            violation.part = site.softmax.module
            violation.where = None if unmasked else site.logits.where
            if unmasked and site.softmax.module:
                violation.part = _dropped_by(site, masked, subject)
                violation.cause = f"`{port.name}` never reaches the attention in `{site.softmax.module}`."
            return
    hidden = ~masked.masks[port][0, 0].cpu()
    unread = [site.matrix()[0, 0].cpu() == 0 for site, _ in causes]
    shift = len(unread[0]) - len(hidden) if unread else 0
    if shift > 0 and not violation.cause and not torch.equal(unread[0][shift:], hidden):
        violation.cause = (
            f"The mask is {shift} off: tokens are put in front of the sequence, and not in front of the mask."
        )
    elif unread and all(torch.equal(keys, hidden) for keys in unread) and subject.pooled and not violation.cause:
        violation.cause, violation.part = "Every attention is masked; it is the pooling that includes the padding.", ""


def _dropped_by(site: Site, masked: Inputs, subject: Subject) -> str:
    """The innermost module on the way to this attention that is still given some mask."""

    def given(inputs: Inputs) -> dict[str, list[Tensor]]:
        seen = [visit for visit in visits(subject.fresh(), inputs) if inside(site.softmax.module, visit.path)]
        return {
            v.path: [t for _, t in leaves([v.args, v.kwargs]) if isinstance(t, Tensor) and t.unique().numel() <= 2]
            for v in seen
        }

    idle = given(replace(masked, masks={port: torch.ones_like(mask) for port, mask in masked.masks.items()}))
    holders = [
        path
        for path, masks in given(masked).items()
        if any(not any(m.shape == o.shape and torch.equal(m, o) for o in idle[path]) for m in masks)
    ]
    return max(holders, key=len, default="")


def _treatment(idle: Site, site: Site, port: Port) -> str:
    def weights(each: Site) -> Tensor:
        return each.trace.replay(each.weights, {each.scores.node: torch.zeros_like(each.scores.node.value)})

    usual, one, two = logits_at(idle, 1.0), logits_at(site, 1.0), logits_at(site, 2.0)
    hidden = (one != usual) & visible(usual)
    if not hidden.any():
        if torch.equal(weights(idle), weights(site)):
            return f"`{port.name}` never reaches the scores."
        late = torch.equal(usual, one)
        return "The mask is applied after the softmax, so hidden keys still take their share of the weight." * late
    fill, replaced = one[hidden].max().item(), torch.equal(one[hidden], two[hidden])
    if replaced and abs(fill) < 1e-3:
        return "Hidden scores become about 0, as by multiplying with the mask, and 0 still gets weight. Use -inf."
    if fill > -1e3:
        amount = fill if replaced else (one - usual)[hidden].max().item()
        how = "set to" if replaced else "shifted by"
        return f"Hidden scores are only {how} {amount:.4g}. Use -inf or the dtype's minimum."
    by_key = hidden.movedim(site.key_axis, -1) if hidden.shape == site.weights.value.shape else None
    if by_key is not None and torch.equal(by_key.any(-1), by_key.all(-1)):
        return f"`{port.name}` is applied to the queries, not the keys: it hides whole rows."
    return ""


def draw(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    if not isinstance(port, Port) or port.pad_id is not None or max(case.length, case.memory) > LARGEST_PICTURE:
        return
    plain = for_port(subject, case, port)
    keep = holes(subject, plain, case, port)
    observed = strengths(subject, plain.masked(port, keep), port.memory) > 0
    rows = real_rows(subject, plain, port, keep)[..., None]
    expected = keep[:, None].expand_as(observed)
    expected = expected.tril() if always_causal(subject) and not (port.memory or subject.pooled) else expected
    sample = int((observed & ~expected & rows).flatten(1).any(1).int().argmax())
    violation.picture = picture(
        (expected & rows)[sample], (observed & rows)[sample], f"sample {sample}; rows: real outputs, columns: keys"
    )


def spread_nan(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    if violation.cause or violation.numbers is None or torch.tensor(violation.numbers[:2]).isfinite().all():
        return
    plain = for_port(subject, case, port)
    keep = right_padding(subject, plain, case, port)
    for padding in (keep, keep.flip(1)):
        for site in sites(record(subject, plain.masked(port, padding))):
            if site.logits.value.isneginf().all(-1).any() and site.weights.value.isnan().any():
                violation.cause = "A padded query has every key at -inf, so its softmax is NaN, which then spreads."
                violation.part, violation.where = site.softmax.module, site.softmax.where
                return


def pooling(subject: Subject, case: Case, port: Any, violation: Violation) -> None:
    """No part with a result per position shows the fault."""
    if subject.pooled and violation.spreads and not (violation.cause or violation.part or violation.vague):
        violation.cause = "The pooling counts the padded positions."
