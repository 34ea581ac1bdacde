"""Why attention gives the wrong numbers."""

from dataclasses import replace

import torch

from ..checks.softmax import UNSHIFTED
from ..primitives.dependence import picture
from ..primitives.oracle import Oracle, is_plain_function, oracle
from ..primitives.probing import sites_in, traced
from ..primitives.recover import recovered_weights
from ..primitives.tolerance import finite_gap, widened
from .failure import LARGEST_PICTURE, Failure

TILES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def tiles(failure: Failure) -> None:
    """A function that is right up to some length, and wrong just past it."""
    subject, case = failure.subject, failure.case
    if not is_plain_function(subject):
        return

    def right(length: int) -> bool:
        inputs = subject.draw(subject.fit(replace(case, length=length, memory=0, batch=2)))
        return oracle(subject, inputs).agrees(subject, subject(inputs))

    shorter = (size for size in TILES if size < max(case.length, case.memory))
    tile = next((size for size in shorter if not right(size + size // 2 + 1) and right(size)), None)
    if tile is None:
        return
    inputs = subject.draw(subject.fit(replace(case, length=2 * tile, memory=0)))
    weights, due = widened(recovered_weights(subject, inputs)), oracle(subject, inputs).attend(torch.float64)[1]
    ratios = (weights / due).unflatten(-1, (2, tile))
    within, between = finite_gap(ratios, ratios[..., :1]).max(), finite_gap(*ratios.unbind(-2)).max()
    if within < 1e-2 < between:
        cause = f"Each tile of {tile} keys is right, but is not rescaled when a later one raises the maximum."
    else:
        cause = f"It is right up to {tile} keys and wrong beyond: the fault is in how tiles are joined."
    failure.violation.cause = cause


def unstable(failure: Failure) -> None:
    violation = failure.violation
    site = next((site for site in sites_in(failure.subject, traced(failure.subject)) if site.by_hand), None)
    if site is None:
        return
    violation.where = site.softmax.where
    if site.unshifted:
        violation.cause = UNSHIFTED
    elif any(node.does("maximum") and node.value.numel() == 1 for node in site.path):
        violation.cause = "One maximum is subtracted from all rows, so rows far below it underflow."
    elif violation.context == "near -1000":
        violation.cause = "It fails only far below 0: the maximum that is subtracted has a floor."


def ignored_option(failure: Failure) -> None:
    subject, expected = failure.subject, failure.violation.context
    if not isinstance(expected, Oracle):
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
    failure.violation.cause = next((cause for cause, guess in guesses.items() if guess.agrees(subject, out)), "")


def wrong_mask(failure: Failure) -> None:
    violation, expected = failure.violation, failure.violation.context
    if not isinstance(expected, Oracle):
        return
    real = expected.rows[0, :, None]
    reads = real & (recovered_weights(failure.subject, expected.inputs) > 0).any(1)[0].cpu()
    due = real & expected.allowed[0, 0]
    if wrong := (reads != due).nonzero().tolist():
        query, key = wrong[0]
        does = "reads" if reads[query, key] else "does not read"
        violation.cause = f"The mask is wrong from query {query} on, which {does} key {key}."
        violation.picture = picture(due, reads) if max(due.shape) <= LARGEST_PICTURE else None
