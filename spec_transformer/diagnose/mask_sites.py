"""What a mask does at each attention: give it the same scores with and without the mask, and compare."""

import torch
from torch import Tensor

from ..primitives.scores import MASKED, visible
from ..primitives.sites import Site, sites
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Inputs, Port, Subject
from ..subject.modules import inside
from ..subject.nested import tensors_in
from ..subject.parts import visits


def look_inside(subject: Subject, plain: Inputs, port: Port, keep: Tensor, violation: Violation) -> None:
    """Find the first attention that treats the mask wrongly. If none does, the fault lies around them."""
    idle, masked = plain.unmasked_by(port), plain.masked(port, keep)
    both = zip(sites(record(subject.fresh(), idle)), sites(record(subject.fresh(), masked)), strict=False)
    pairs = [(usual, site) for usual, site in both if _reads_masked_side(subject, site, port) and _alike(usual, site)]
    for usual, site in pairs:
        path = site.softmax.module
        if _untouched(usual, site):
            violation.part, violation.where = _dropped_by(subject, path, idle, masked) if path else "", None
            if path:
                violation.cause = f"{port.title} never reaches the attention in `{path}`."
            violation.cause = violation.cause or f"{port.title} never reaches the scores."
            return
        if cause := _treatment(usual, site, port):
            violation.cause, violation.part, violation.where = cause, path, site.logits.where
            return
    if pairs and not violation.cause:
        _around_attention(subject, [site for _, site in pairs], port, keep[0], violation)


def _reads_masked_side(subject: Subject, site: Site, port: Port) -> bool:
    if port.memory or subject.headed:
        return "keys" in site.keys.sources and not site.reads_own_sequence
    return site.reads_own_sequence


def _alike(usual: Site, site: Site) -> bool:
    return usual.logits.shape == site.logits.shape


def _lowered(usual: Site, site: Site) -> Tensor:
    """The scores that the mask changes."""
    before = usual.logits_at(1.0)
    return (site.logits_at(1.0) != before) & visible(before)


def _untouched(usual: Site, site: Site) -> bool:
    return not _lowered(usual, site).any() and torch.equal(usual.with_scores(0.0), site.with_scores(0.0))


def _treatment(usual: Site, site: Site, port: Port) -> str:
    hidden, before, after = _lowered(usual, site), usual.logits_at(1.0), site.logits_at(1.0)
    if torch.equal(before, after):
        return "The mask is applied after the softmax, so hidden keys still take their share of the weight."
    if not hidden.any():
        return ""
    fill, replaced = after[hidden].max().item(), torch.equal(after[hidden], site.logits_at(2.0)[hidden])
    if replaced and abs(fill) < 1e-3:
        return "Hidden scores become about 0, as by multiplying with the mask, and 0 still gets weight. Use -inf."
    if fill > -MASKED:
        how = f"set to {fill:.4g}" if replaced else f"shifted by {(after - before)[hidden].max().item():.4g}"
        return f"Hidden scores are only {how}. Use -inf or the dtype's minimum."
    if hidden.shape == site.weights.shape and torch.equal(hidden.any(site.key_axis), hidden.all(site.key_axis)):
        return f"{port.title} is applied to the queries, not the keys: it hides whole rows."
    return ""


def _around_attention(subject: Subject, masked: list[Site], port: Port, keep: Tensor, violation: Violation) -> None:
    """`keep` is the first sample's. It is compared with the keys that this sample's first query reads."""
    reads = [site.matrix()[0, 0].cpu() != 0 for site in masked]
    added = len(reads[0]) - len(keep)
    if added > 0 and not torch.equal(reads[0][added:], keep):
        violation.cause = (
            f"The mask is {added} off: tokens are put in front of the sequence, and not in front of the mask."
        )
    elif torch.equal(reads[0], ~keep):
        violation.cause = f"{port.title} is inverted: the attention reads the padding, and nothing else."
    elif subject.pooled and all(torch.equal(keys, keep) for keys in reads):
        violation.cause, violation.part = "Every attention is masked; it is the pooling that includes the padding.", ""


def _dropped_by(subject: Subject, attention: str, idle: Inputs, masked: Inputs) -> str:
    """The innermost module on the way to this attention that is still given some mask."""

    def masks_given(inputs: Inputs) -> dict[str, list[Tensor]]:
        around = [visit for visit in visits(subject.fresh(), inputs) if inside(attention, visit.path)]
        return {v.path: [t for t in tensors_in([v.args, v.kwargs]) if t.unique().numel() <= 2] for v in around}

    def is_new(mask: Tensor, usual: list[Tensor]) -> bool:
        return not any(torch.equal(mask, other) for other in usual)

    usual = masks_given(idle)
    holders = [path for path, masks in masks_given(masked).items() if any(is_new(m, usual[path]) for m in masks)]
    return max(holders, key=len, default="")
