"""Why cached decoding leaves the full pass: compare what the first attention multiplies, step against pass."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..checks.cache import decoding_inputs, stops
from ..data.case import Case
from ..primitives.dependence import picture
from ..primitives.probing import precise
from ..primitives.sites import Site, sites
from ..primitives.tolerance import gap, largest
from ..primitives.trace import Trace, record
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.caches import Decoder, decode
from .masks import LARGEST_PICTURE


def _near(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(gap(a, b).max() <= 1e-3 * largest(b))


def _operands(site: Site) -> dict[str, Tensor]:
    """With positions first."""
    axes = (
        site.scores.own(site.query_side),
        site.scores.own(1 - site.query_side),
        site.mix.summed(site.mix.side(site.values)),
    )
    nodes = {"queries": site.queries, "keys": site.keys, "values": site.values}
    return {
        name: node.value.movedim(axis, 0).flatten(1) for (name, node), axis in zip(nodes.items(), axes, strict=True)
    }


def _own(trace: Trace) -> list[Site]:
    return [
        site for site in sites(trace) if ("x" in site.queries.sources and not site.cross) or site.keys.sources >= {"x"}
    ]


def cache_fault(subject: Subject, case: Case, schedule: Any, violation: Violation) -> None:
    subject = precise(subject)
    case = subject.fit(replace(case, length=max(case.length, 5), split=max(case.split, 3)))
    inputs, ends = decoding_inputs(subject, case), stops(case, schedule)
    if violation.context is not None:
        decode(subject.fresh(), inputs, stops(case, "single"))
        violation.cause = (
            "Steps of one token work, and longer ones do not: the mask is not widened by the cached length."
        )
        return
    full, stepped = subject(inputs), decode(subject.fresh(), inputs, ends)
    start, stop = next(
        ((a, b) for a, b in zip([0, *ends], ends, strict=False) if not _near(stepped[:, a:b], full[:, a:b])), (0, 0)
    )
    if start == 0:
        violation.cause = "The prefill itself differs from a pass without the cache." * bool(stop)
    elif _near(stepped[:, start:stop], subject(_alone(inputs, start, stop))):
        violation.cause = (
            "Steps restart at position 0."
            if subject.kind == "position"
            else "A step ignores the cache: it gives what its tokens give alone."
        )
    elif subject.kind != "position":
        _compare_sites(subject, inputs, [end for end in ends if end <= start], stop, violation)


def _alone(inputs: Inputs, start: int, stop: int) -> Inputs:
    step = inputs.span(start, stop)
    return replace(
        step, offset=0, masks={port: mask if port.memory else mask[..., start:] for port, mask in step.masks.items()}
    )


def _compare_sites(subject: Subject, inputs: Inputs, before: list[int], stop: int, violation: Violation) -> None:
    decoder, trace, start = Decoder(subject.fresh(), inputs), Trace(), before[-1]
    for end in before:
        decoder.step(end)
    decoder.subject = decoder.subject.under(trace.recording)
    decoder.step(stop)
    passes = (
        _own(trace),
        _own(record(subject.fresh(), inputs.span(0, stop))),
        _own(record(subject.fresh(), _alone(inputs, start, stop))),
    )
    for step, full, alone in zip(*passes, strict=False):
        got, want = _operands(step), _operands(full)
        cached = {name: (got[name][:start], want[name][:start]) for name in ("keys", "values")}
        reads, due = ((site.matrix() > 0).any(0)[:, :stop].cpu() for site in (step, full))
        if (step.matrix()[..., stop:] > 0).any():
            violation.cause = "A step gives weight to cache slots that hold no token yet."
        elif not _near(got["queries"], want["queries"][start:]):
            restarts = _near(got["queries"], _operands(alone)["queries"])
            violation.cause = (
                "Cached steps restart at position 0."
                if restarts
                else "A step's queries differ from the full pass's: its position is wrong."
            )
        elif len(got["keys"]) < stop:
            held, reach = len(got["keys"]), int(due[-1].sum())
            if held < reach:
                violation.cause = (
                    f"A step is given {held} keys, where the full pass reads {reach}: the cache loses some."
                )
            elif not _near(got["keys"], want["keys"][-held:]):
                violation.cause = f"The cache is cut to {held} keys, and they are not the latest ones."
        elif _near(cached["keys"][0], cached["values"][1]):
            violation.cause = "Keys and values change places in the cache."
        elif not _near(*cached["keys"]):
            kept = _near(*(t.norm(dim=-1) for t in cached["keys"]))
            violation.cause = (
                "Cached keys have the right lengths and wrong angles: they are rotated again, or never."
                if kept
                else "The cached keys are not those that the earlier tokens gave in this layer."
            )
        elif not _near(*cached["values"]):
            violation.cause = "The cached values are not those of the earlier tokens."
        elif not _near(got["keys"][start:stop], want["keys"][start:stop]):
            violation.cause = "A step's new keys differ from the full pass's: they are given the wrong position."
        elif reads.shape == due[start:].shape and not torch.equal(reads, due[start:]):
            violation.cause = _mask_fault(reads, due[start:])
            violation.picture = (
                picture(due[start:], reads, "rows: the step's queries, columns: keys")
                if stop <= LARGEST_PICTURE
                else None
            )
        elif not _near(step.matrix()[..., :stop], full.matrix()[:, start:, :stop]):
            violation.cause = "A step has the right queries and keys, but another position bias or scale."
        if violation.cause:
            violation.part = (
                violation.part if "position" in violation.cause and violation.part is not None else step.softmax.module
            )
            return


def _mask_fault(reads: Tensor, due: Tensor) -> str:
    if torch.equal(reads, torch.ones_like(reads).tril()):
        return (
            "The causal mask is aligned to the start of the cache, not its end: a step's first query sees only key 0."
        )
    if (reads & ~due).triu(reads.size(1) - len(reads) + 1).any():
        return "A step of several tokens has no causal mask among them."
    return (
        "The window is forgotten in cached steps."
        if (reads & ~due).any()
        else "A step's mask hides cached keys that the full pass reads."
    )
