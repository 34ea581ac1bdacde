"""Why attention reads too much, too little, or in the wrong proportions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..checks.draws import causal_inputs, holes
from ..checks.mask import padded
from ..checks.needs import is_plain_function
from ..checks.oracle import Oracle, oracle
from ..data.case import Case
from ..primitives.dependence import picture, strengths
from ..primitives.probing import precise, sites_in, traced
from ..primitives.recover import recovered_weights
from ..primitives.scores import logits_at, visible
from ..primitives.sites import Site, sites
from ..primitives.tolerance import gap
from ..primitives.trace import record
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.routes import always_causal, made_causal, must_read
from .masks import LARGEST_PICTURE

LONGEST = 140


def _observed(subject: Subject, inputs: Inputs) -> Tensor:
    if is_plain_function(subject):
        return recovered_weights(subject, inputs).nan_to_num(1.0).abs().amax((0, 1)).cpu()
    return strengths(subject, inputs).amax(0)


def leak(subject: Subject, case: Case, route: Any, violation: Violation) -> None:
    if case.length > LONGEST:
        return
    mode = subject.training() if "train mode" in violation.seen else subject
    viewed, inputs = causal_inputs(mode, case, route)
    if case.length <= LARGEST_PICTURE:
        seen = _observed(viewed, inputs) > 0
        violation.picture = picture((seen | must_read(subject, case.length, True)).tril(), seen)
    viewed, inputs = causal_inputs(mode, subject.fit(replace(case, length=max(case.length, 9))), route)
    found = sites(record(precise(viewed), inputs.map(precise(viewed).place)))
    own = [site for site in found if (subject.headed or "x" in site.keys.sources) and not site.deferred]
    matrices = [(site, site.matrix().nan_to_num(1.0).amax(0).cpu()) for site in own]
    square = [(site, weights) for site, weights in matrices if weights.shape == (inputs.length,) * 2]
    leaking = next(((site, weights) for site, weights in square if weights.triu(1).any()), None)
    if square and not leaking:
        violation.cause = _beside_attention(square[0][0])
    else:
        violation.cause = _shape_of_leak(
            leaking[1] if leaking else _observed(viewed, inputs), leaking[0] if leaking else None
        )
    if leaking:
        _blame_mask(leaking[0], violation)
    if mode is not subject and violation.cause:
        violation.cause = f"In train mode only: {violation.cause[0].lower()}{violation.cause[1:]}"


def _blame_mask(site: Site, violation: Violation) -> None:
    """The fault lies where the mask was made, which may be far above the attention that gets it."""
    mask = site.mask
    violation.part = site.softmax.module
    if mask is not None and mask.where and "/spec_transformer/subject/" not in mask.where[0]:
        violation.part, violation.where = mask.module, mask.where


def _beside_attention(site: Site) -> str:
    after = (
        site.softmax.value.numel() == site.weights.value.numel()
        and (site.softmax.value > 0).sum() > (site.weights.value > 0).sum()
    )
    return (
        "The mask is applied after the softmax."
        if after
        else "No attention weight falls on the future: the leak is in other code that mixes positions."
    )


def _shape_of_leak(strength: Tensor, site: Site | None) -> str:
    reads = strength > 0
    length, future = len(reads), reads.triu(1)
    pairs = future.nonzero()
    if not len(pairs):
        return ""
    ahead, back = int((pairs[:, 1] - pairs[:, 0]).max()), int(-torch.diff(reads.nonzero()).min())
    band = torch.ones_like(reads).triu(1).tril(ahead)
    if site is not None:
        flat = logits_at(site, 0.0), logits_at(site, 1.0)
        if flat[0].unique().numel() == 2 and visible(flat[0]).all() and flat[0].min() == flat[1].min():
            return f"Future scores are only set to {flat[0].min().item():.4g}. Use -inf or the dtype's minimum."
        if flat[0].unique().numel() == 2 and visible(flat[0]).all():
            margin = (flat[0].max() - flat[0].min()).item()
            return f"Future scores end up only {margin:.3g} from the others. Use -inf or the dtype's minimum."
        if flat[0].unique().numel() == 1 and flat[1].unique().numel() == 2:
            return "Future scores become about 0, as by multiplying with the mask, and 0 still gets weight. Use -inf."
    if not reads.tril(-1)[:-1].any():
        return "The mask is transposed or inverted: each position reads its future and not its past."
    if not future[1:].any():
        return "The first position has no key to read, so its weight spreads over the hidden ones."
    if torch.equal(future, band):
        if (
            ahead == length - 1
            and site
            and any(node.name in ("tril", "triu") for node in site.trace.among(site.logits.ancestors))
        ):
            return "A look-ahead mask is made and reaches the scores, but does not lower them to -inf."
        if ahead == length - 1:
            return "There is no look-ahead mask: every position sees all later ones."
        if ahead == back:
            return f"The window is two-sided: every position sees {ahead} ahead as well as {back} back."
        tokens = "one token" if ahead == 1 else f"{ahead} tokens"
        return f"Every position sees exactly {tokens} ahead. The mask's diagonal is off by {ahead}."
    blocks = torch.arange(length) // (ahead + 1)
    if torch.equal(future, (blocks[:, None] == blocks).triu(1)):
        return f"There is no look-ahead mask inside each block of {ahead + 1} positions."
    first = int(pairs[:, 1].min())
    if first > 3 and site is None:
        restarts = future[0, first] and (first + 1 == length or not future[0, first + 1])
        return f"Keys before {first} are masked rightly and later ones are not" + (
            f": positions restart at 0 in each tile of {first}." if restarts else "."
        )
    return ""


def draw_combined(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    if isinstance(way, tuple):
        inputs, _ = padded(precise(subject), subject.probe, way[1])
        for site in sites(record(precise(subject), made_causal(subject, inputs, way[0]))):
            if (subject.headed or "x" in site.keys.sources) and site.matrix().triu(1).any():
                _blame_mask(site, violation)
                break
    if isinstance(way, tuple) and case.length <= LARGEST_PICTURE and not way[1].memory and way[1].pad_id is None:
        inputs = subject.draw(case)
        keep = holes(subject, inputs, case, way[1])
        rows = keep[0][:, None]
        seen = strengths(subject, made_causal(subject, inputs.masked(way[1], keep), way[0]))[0] > 0
        violation.picture = picture((keep[0] & rows).tril(), seen & rows)


def unread(subject: Subject, case: Case, route: Any, violation: Violation) -> None:
    if violation.cause or case.length > LONGEST or subject.pooled or "memory" in violation.seen:
        return
    inputs = subject.draw(case) if route is None else made_causal(subject, subject.draw(case), route)
    expected = must_read(subject, case.length, route is not None or always_causal(subject))
    reads = _observed(subject, inputs) > 0
    if case.length <= LARGEST_PICTURE:
        violation.picture = picture(expected | reads, reads)
    missing = expected & ~reads
    lost = (~reads.any(0)).nonzero().flatten().tolist()
    distances = -torch.diff(missing.nonzero())
    if not reads.any():
        violation.cause = "The output does not depend on the input." if case.length > 1 else ""
    elif lost and lost == list(range(lost[0], case.length)) and lost[0] > 3:
        violation.cause = f"Keys from {lost[0]} on are never read: the last, partly filled tile is dropped."
    elif torch.equal(reads, torch.eye(case.length, dtype=torch.bool)):
        violation.cause = "No position reads any other."
    elif missing.any() and torch.equal(missing, expected.triu(1)):
        violation.cause = "It is causal, and is stated not to be."
    elif missing.any() and torch.equal(
        missing,
        expected & ((torch.arange(case.length)[:, None] - torch.arange(case.length)).abs() >= distances.abs().min()),
    ):
        size = int(distances.abs().min())
        violation.cause = f"It reads only {size - 1} positions away. If that is meant, say --declare window={size}."


def tiles(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    """A function that is right up to some length, and wrong just past it."""
    keys = max(case.length, case.memory)
    if violation.cause or not is_plain_function(subject) or keys < 5:
        return

    def right(length: int) -> bool:
        inputs = subject.draw(subject.fit(replace(case, length=length, memory=0, batch=2)))
        return oracle(subject, inputs).agrees(subject, subject(inputs))

    edge = next(
        (
            size
            for size in (4, 8, 16, 32, 64, 128, 256, 512, 1024)
            if size < keys and not right(size + 1 + size // 2) and right(size)
        ),
        None,
    )
    if edge:
        inputs = subject.draw(subject.fit(replace(case, length=2 * edge, memory=0)))
        weights, wanted = recovered_weights(subject, inputs).double(), oracle(subject, inputs).attend(torch.float64)[1]
        ratio = (weights / wanted).unflatten(-1, (2, edge))
        violation.cause = f"It is right up to {edge} keys and wrong beyond: the fault is in how tiles are joined."
        if (
            gap(ratio, ratio[..., :1]).nan_to_num(0, 0).max()
            < 1e-2
            < gap(ratio[..., 0, :], ratio[..., 1, :]).nan_to_num(0, 0).max()
        ):
            violation.cause = (
                f"Each tile of {edge} keys is right, but is not rescaled when a later one raises the maximum."
            )


def unstable(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    for site in sites_in(subject, traced(subject)) if not violation.cause else []:
        if site.softmax.name != "softmax":
            violation.where = site.softmax.where
            if site.logits is site.softmax.parents[0]:
                violation.cause = "exp is taken without subtracting each row's maximum."
            elif any(node.name in ("max", "amax") and node.value.numel() == 1 for node in site.path):
                violation.cause = "One maximum is subtracted from all rows, so rows far below it underflow."
            elif "near -1000" in violation.seen:
                violation.cause = "It fails only far below 0: the maximum that is subtracted has a floor."
            return


def wrong_formula(subject: Subject, case: Case, way: Any, violation: Violation) -> None:
    expected = violation.context
    if violation.cause or not isinstance(expected, Oracle):
        return
    inputs, out = expected.inputs, subject(expected.inputs)
    without = {
        "the causal flag": replace(inputs, causal=False),
        "the mask": replace(inputs, masks={}),
        "the scale given": replace(inputs, scale=None),
    }
    guesses = {f"It gives the result without {name}.": oracle(subject, other) for name, other in without.items()}
    by_values = inputs.tensors()["values"].size(-1) ** -0.5
    guesses["The scale is taken from the values' width, not the keys'."] = replace(expected, scale=by_values)
    violation.cause = next((cause for cause, guess in guesses.items() if guess.agrees(subject, out)), "")
    reads = (recovered_weights(subject, inputs) > 0).any(1)[0].cpu()
    due, rows = expected.allowed[0, 0].cpu(), expected.rows[0, :, None].cpu()
    if not violation.cause and len(wrong := ((reads != due) & rows).nonzero()):
        query, key = wrong[0].tolist()
        does = "reads" if reads[query, key] else "does not read"
        violation.cause = f"The mask is wrong from query {query} on, which {does} key {key}."
        violation.picture = picture(due & rows, reads & rows) if max(due.shape) <= LARGEST_PICTURE else None
