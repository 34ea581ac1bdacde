"""Causes and pictures for black-box failures. Each cause is a hypothesis that a further measurement bears out."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..primitives.violation import Inapplicable, Untestable
from ..subject import Refused
from . import batches, caches, dataflow, formulas, leaks, masks, reach, state
from .failure import Failure

Step = Callable[[Failure], None]


class Explainers(NamedTuple):
    guesses: tuple[Step, ...] = ()  # tried in turn, until there is a cause
    always: tuple[Step, ...] = ()  # then these, which draw a picture or know a better cause or place


EXPLAINERS: dict[str, Explainers] = {
    "softmax.rows-sum-to-one": Explainers((masks.mask_fault, formulas.tiles)),
    "softmax.stable": Explainers((formulas.unstable,)),
    "attention.matches-reference": Explainers((formulas.tiles, formulas.ignored_option, formulas.wrong_mask)),
    "attention.reaches-all": Explainers((reach.unread,)),
    "mask.zero-weight": Explainers(
        (masks.mask_fault, masks.off_by_one), (masks.early_maximum, dataflow.discarded_mask, masks.draw)
    ),
    "mask.padding-neutral": Explainers((masks.mask_fault, masks.spread_nan, masks.off_by_one, masks.pooling)),
    "mask.empty-row": Explainers((masks.mask_fault,)),
    "mask.combines": Explainers(always=(leaks.combined,)),
    "causal.no-leak": Explainers((leaks.leak,), (masks.early_maximum, dataflow.discarded_mask)),
    "causal.sees-past": Explainers((reach.unread,)),
    "cache.matches-full": Explainers((caches.cache_fault,)),
    "position.order-matters": Explainers(always=(dataflow.discarded_table,)),
    "batch.independent": Explainers((masks.mask_fault, batches.mixed_samples, batches.table_by_sample)),
    "mode.deterministic": Explainers((state.stale_state,), (state.randomness,)),
    "mode.inputs-untouched": Explainers(always=(state.written_argument,)),
    "grad.matches-numeric": Explainers((dataflow.detached, dataflow.custom_backward)),
    "grad.reaches-parameters": Explainers((dataflow.detached, dataflow.custom_backward)),
}


def explain(failure: Failure) -> None:
    """Fill in the violation's cause and picture, and sharpen its place, as far as measurements allow."""
    violation, explainers = failure.violation, EXPLAINERS.get(failure.check.id, Explainers())
    for step in (*explainers.guesses, *explainers.always):
        if step in explainers.always or not violation.cause:
            with suppress(Refused, Inapplicable, Untestable):
                step(failure)
    if violation.picture and violation.picture.observed == violation.picture.expected:
        violation.picture = None  # the fault needs other inputs than those that were drawn
