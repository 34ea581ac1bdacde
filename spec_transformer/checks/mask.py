"""mask: what is hidden stays hidden, and nothing else changes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere, influence, positions
from ..primitives.draws import for_port, noise, real_rows, right_padding, with_holes
from ..primitives.formula import expect_finite
from ..primitives.oracle import EXTREME, extremes
from ..primitives.padding import expect_hidden
from ..primitives.probing import precise, sites_in, sites_of
from ..primitives.scores import gain_to
from ..primitives.sites import Site
from ..primitives.trace import record
from ..primitives.violation import require, required
from ..subject import Port, Subject
from ..subject.routes import always_causal, must_read
from .needs import MASKED, PADDED, PLAIN_FUNCTION, VISIBLE_SOFTMAX, padding_ports, ports, unmasked_or_ports
from .registry import check

HIDDEN = 1e-4  # a key with less of its usual weight than this is meant to be hidden


@check("mask.zero-weight", MASKED, over=ports)
def zero_weight(subject: Subject, case: Case, port: Port) -> None:
    """What is hidden moves nothing, and what is kept still does."""
    inputs, keep = with_holes(subject, case, port)
    before = expect_hidden(subject, inputs, port, keep)
    readers = real_rows(subject, inputs, port, keep)
    if not (port.memory or subject.pooled):
        readers = readers & must_read(subject, inputs.length, always_causal(subject))[:, 0]
    first, what = positions(inputs, port.memory) == 0, f"changing the first key, which {port} keeps,"
    influence(subject, inputs, first, what, port.memory, before).expect_moved(readers)


@check("mask.zero-weight", MASKED, over=ports, most=1, supplement=True)
def hiding_nothing_changes_nothing(subject: Subject, case: Case, port: Port) -> None:
    inputs = for_port(subject, case, port)
    what = f"giving {port} with nothing to hide moved {{place}}"
    expect_same(subject, inputs, subject(inputs.unmasked_by(port)), subject(inputs), what)


@check("mask.zero-weight", MASKED, PLAIN_FUNCTION, over=ports, most=3, supplement=True)
def zero_weight_at_extremes(subject: Subject, case: Case, port: Port) -> None:
    inputs, keep = with_holes(subject, case, port)
    rows = real_rows(subject, inputs, port, keep)
    for scores, extreme in extremes(subject, inputs).items():
        if subject(extreme)[rows].isfinite().all():  # else it is softmax.stable that fails
            expect_hidden(subject, extreme, port, keep, f"with scores {scores}, ")


@check("mask.zero-weight", VISIBLE_SOFTMAX, over=unmasked_or_ports, structural=True)
def inner_zero_weight_at_extremes(subject: Subject, case: Case, port: Port | None) -> None:
    """A key that is hidden among equal scores is hidden among extreme ones. This covers built-in masks too."""
    subject = precise(subject)
    found = _hidden_by(subject, case, port) if port else _hidden_anyway(subject, case)
    masked = [(site, hidden) for site, hidden in found if hidden.any() and not (site.deferred or site.stand_in)]
    for site, hidden in required(masked, "it takes no mask"):
        raw, far = site.scores.node.value, gain_to(site, EXTREME)
        has_a_key = site.with_scores(0.0).where(~hidden, 0.0).sum(site.key_axis, keepdim=True) > 0.01
        for scores in (-far, noise(raw, case).sign() * far):
            leak = site.with_scores(scores).nan_to_num().where(hidden & has_a_key, 0.0).max().item()
            if leak > torch.finfo(raw.dtype).eps:
                fill = site.logits_at(0.0).min().item()
                cause = f"Hidden scores are only lowered to {fill:.4g}; use -inf or the dtype's minimum."
                raise site.violation(f"With scores of size 1000, a hidden key gets weight {leak:.2g}.", cause)


def _hidden_by(subject: Subject, case: Case, port: Port) -> Iterator[tuple[Site, Tensor]]:
    """Each attention, with the keys that lose their weight to the mask."""
    unmasked, masked = for_port(subject, case, port).unmasked_by(port), with_holes(subject, case, port)[0]
    for idle, site in zip(*(sites_in(subject, record(subject, given)) for given in (unmasked, masked)), strict=False):
        if idle.weights.shape == site.weights.shape:
            yield site, site.with_scores(0.0) < HIDDEN * idle.with_scores(0.0)


def _hidden_anyway(subject: Subject, case: Case) -> Iterator[tuple[Site, Tensor]]:
    """Each attention, with the keys that have no weight among equal scores. Under a bias, far keys have little."""
    if subject.profile.value("position") != "bias":
        for site in sites_of(subject, case):
            level = site.with_scores(0.0)
            faint = level < HIDDEN
            yield site, faint & (level == level.where(faint, 0.0).amax(site.key_axis, keepdim=True))


@check("mask.padding-neutral", PADDED, over=padding_ports)
def right_padding_is_neutral(subject: Subject, case: Case, port: Port) -> None:
    inputs = for_port(subject, case, port)
    keep = right_padding(subject, inputs, case, port)
    require(not keep.all() and subject.lengths_of(port.memory).least < keep.size(1), "it takes one length only")
    masked = inputs.masked(port, keep)
    out = subject(masked)
    for sample in sorted({0, case.batch - 1}):
        real, alone = int(keep[sample].sum()), subject.alone(inputs, sample)
        unpadded = subject(alone.shorter_memory(real) if port.memory else alone.span(0, real))[:1]
        what = f"padding a sequence of {real} to {keep.size(1)} under {port} moved {{place}}"
        expect_same(subject, masked, out[[sample], : unpadded.size(1)], unpadded, what)


@check("mask.padding-neutral", PADDED, over=padding_ports, most=3)
def left_padding_is_unread(subject: Subject, case: Case, port: Port) -> None:
    """It shifts the positions, so the output may change. It must stay finite, and not depend on the padding."""
    require(not (port.keeps_first or subject.pooled), "it takes no padding on the left")
    inputs = for_port(subject, case, port)
    require(inputs.length_of(port.memory) > 1, "one key cannot be hidden")
    keep = right_padding(subject, inputs, case, port).flip(1)
    inputs = inputs.masked(port, keep)
    expect_finite(subject(inputs), "With padding on the left", real_rows(subject, inputs, port, keep))
    expect_hidden(subject, inputs, port, keep, "with padding on the left, ")


@check("mask.empty-row", MASKED, over=ports, most=3)
def empty_row(subject: Subject, case: Case, port: Port) -> None:
    """A whole sample where masks are per sample, and else one query of a bare attention."""
    inputs = for_port(subject, case, port)
    allowed = everywhere(inputs, port.memory)[:, None].repeat(1, inputs.length, 1)
    others = real_rows(subject, inputs).clone()
    if port.per_sample and case.batch > 1:
        allowed[0] = others[0] = False
    else:
        require(port.per_query and subject.bare and case.length > 1, "one of its rows cannot be masked alone")
        allowed[:, 0] = others[:, 0] = False
    usual, out = subject(inputs.unmasked_by(port)), subject(inputs.masked(port, allowed))
    expect_same(subject, inputs, out, usual, "masking all keys of another row moved {place}", others)
