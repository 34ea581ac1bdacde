"""Why cached decoding leaves the full pass: compare what each attention multiplies, step against pass."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from ..checks.cache import stops
from ..primitives.dependence import picture
from ..primitives.graph import Trace
from ..primitives.probing import precise
from ..primitives.sites import Site, sites
from ..primitives.tolerance import gap, largest
from ..primitives.trace import Recorder, record
from ..primitives.violation import Violation
from ..subject import Inputs, Refused, Subject
from ..subject.caches import Decoder, decode
from ..subject.routes import causal_if_possible
from .failure import LARGEST_PICTURE, Failure


def cache_fault(failure: Failure) -> None:
    subject, violation = precise(failure.subject), failure.violation
    case = subject.fit(replace(failure.case, length=max(failure.case.length, 5), split=max(failure.case.split, 3)))
    inputs, ends = causal_if_possible(subject, subject.draw(case)), stops(case, failure.way)
    if isinstance(violation.context, Refused):
        decode(subject.fresh(), inputs, stops(case, "single"))  # if that raises too, there is no more to say
        violation.cause = (
            "Steps of one token work, and longer ones do not: the mask is not widened by the cached length."
        )
        return
    full, stepped = subject(inputs), decode(subject.fresh(), inputs, ends)
    if stepped.size(1) < case.length:  # its cached calls return their last position only
        _compare_sites(subject, inputs, ends[:1], ends[1], violation)
        return
    wrong = [
        (start, stop) for start, stop in pairwise([0, *ends]) if not _near(stepped[:, start:stop], full[:, start:stop])
    ]
    if not wrong:
        return
    start, stop = wrong[0]
    if start == 0:
        violation.cause = "The prefill itself differs from a pass without the cache."
    elif not _near(stepped[:, start:stop], subject(_alone(inputs, start, stop))):
        _compare_sites(subject, inputs, [end for end in ends if end <= start], stop, violation)
    elif subject.kind == "position":
        violation.cause = "Steps restart at position 0."
    else:
        violation.cause = "A step ignores the cache: it gives what its tokens give alone."


def _near(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(gap(a, b).max() <= 1e-3 * largest(b))


def _alone(inputs: Inputs, start: int, stop: int) -> Inputs:
    """A step's tokens as a sequence of their own."""
    step = inputs.span(start, stop)
    masks = {port: mask if port.memory else mask[..., start:] for port, mask in step.masks.items()}
    return replace(step, offset=0, masks=masks)


def _compare_sites(subject: Subject, inputs: Inputs, earlier: list[int], stop: int, violation: Violation) -> None:
    decoder, recorder, start = Decoder(subject.fresh(), inputs), Recorder(), earlier[-1]
    for end in earlier:
        decoder.step(end)
    decoder.subject = decoder.subject.under(recorder.recording)
    decoder.step(stop)
    passes = [record(subject.fresh(), given) for given in (inputs.span(0, stop), _alone(inputs, start, stop))]
    for step, full, alone in zip(*map(_self_attentions, (recorder.trace, *passes)), strict=False):
        if cause := _wrong_operands(step, full, alone, start, stop) or _wrong_weights(
            step, full, start, stop, violation
        ):
            violation.cause = cause
            if violation.part is None or "position" not in cause:  # positions are counted where the search ended
                violation.part = step.softmax.module
            return


def _self_attentions(trace: Trace) -> list[Site]:
    return [site for site in sites(trace) if site.reads_own_sequence]


def _operands(site: Site) -> list[Tensor]:
    """Queries, keys and values, with positions first."""
    return [operand.node.value.movedim(site.time_axis(name), 0).flatten(1) for name, operand in site.operands.items()]


def _wrong_operands(step: Site, full: Site, alone: Site, start: int, stop: int) -> str:
    (queries, keys, values), (due_queries, due_keys, due_values) = _operands(step), _operands(full)
    if (step.matrix()[..., stop:] > 0).any():
        return "A step gives weight to cache slots that hold no token yet."
    if not _near(queries, due_queries[start:]):
        if _near(queries, _operands(alone)[0]):
            return "Cached steps restart at position 0."
        return "A step's queries differ from the full pass's: its position, or what it takes from the token before."
    if len(keys) < stop:
        return _short_cache(keys, due_keys, reach=int((full.matrix() > 0).any(0)[-1].sum()))
    if _near(keys[:start], due_values[:start]):
        return "Keys and values change places in the cache."
    if not _near(keys[:start], due_keys[:start]):
        if _near(keys[:start].norm(dim=-1), due_keys[:start].norm(dim=-1)):
            return "Cached keys have the right lengths and wrong angles: they are rotated again, or never."
        return "The cached keys are not those that the earlier tokens gave in this layer."
    if not _near(values[:start], due_values[:start]):
        return "The cached values are not those of the earlier tokens."
    if not _near(keys[start:stop], due_keys[start:stop]):
        return "A step's new keys differ from the full pass's: they are given the wrong position."
    return ""


def _short_cache(keys: Tensor, due: Tensor, reach: int) -> str:
    """Under a window, a cache may rightly keep only the latest keys."""
    if len(keys) < reach:
        return f"A step is given {len(keys)} keys, where the full pass reads {reach}: the cache loses some."
    if not _near(keys, due[-len(keys) :]):
        return f"The cache is cut to {len(keys)} keys, and they are not the latest ones."
    return ""


def _wrong_weights(step: Site, full: Site, start: int, stop: int, violation: Violation) -> str:
    weights, due = step.matrix()[..., :stop], full.matrix()[:, start:, :stop]
    if weights.shape[1:] != due.shape[1:]:
        return ""
    reads, should = (weights > 0).any(0).cpu(), (due > 0).any(0).cpu()
    if not torch.equal(reads, should):
        if stop <= LARGEST_PICTURE:
            violation.picture = picture(should, reads, "rows: the step's queries, columns: keys")
        return _mask_fault(reads, should)
    return "" if _near(weights, due) else "A step has the right queries and keys, but another position bias or scale."


def _mask_fault(reads: Tensor, due: Tensor) -> str:
    extra, cached = reads & ~due, reads.size(1) - reads.size(0)
    if torch.equal(reads, torch.ones_like(reads).tril()):
        return (
            "The causal mask is aligned to the start of the cache, not its end: a step's first query sees only key 0."
        )
    if extra.triu(cached + 1).any():
        return "A step of several tokens has no causal mask among them."
    if extra.any():
        return "The window is forgotten in cached steps."
    return "A step's mask hides cached keys that the full pass reads."
