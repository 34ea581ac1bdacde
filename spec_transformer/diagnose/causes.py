"""Causes and pictures for black-box failures. Each cause is a hypothesis that a further measurement bears out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..checks import Check
from ..data.case import Case
from ..primitives.violation import Inapplicable, Untestable, Violation
from ..subject import Refused, Subject
from . import causal, history, masks, steps

Explainer = Callable[[Subject, Case, Any, Violation], None]
EXPLAINERS: dict[str, tuple[Explainer, ...]] = {
    "softmax.rows-sum-to-one": (masks.mask_fault, causal.tiles),
    "softmax.stable": (causal.unstable,),
    "attention.matches-reference": (causal.tiles, causal.wrong_formula),
    "attention.reaches-all": (causal.unread,),
    "mask.zero-weight": (masks.mask_fault, masks.early_maximum, masks.off_by_one, masks.draw),
    "mask.padding-neutral": (masks.mask_fault, masks.spread_nan, masks.off_by_one, masks.pooling),
    "mask.empty-row": (masks.mask_fault,),
    "mask.combines": (causal.draw_combined,),
    "causal.no-leak": (causal.leak, masks.early_maximum),
    "causal.sees-past": (causal.unread,),
    "cache.matches-full": (steps.cache_fault,),
    "batch.independent": (masks.mask_fault, history.mixed_batch),
    "mode.deterministic": (history.randomness, history.stale_state),
    "mode.inputs-untouched": (history.written_argument,),
    "grad.matches-numeric": (history.cut_gradient,),
    "grad.reaches-parameters": (history.cut_gradient,),
}


def explain(check: Check, subject: Subject, case: Case, violation: Violation) -> None:
    """Fill in the violation's cause and picture, and sharpen its place, as far as measurements allow."""
    for explainer in EXPLAINERS.get(check.id, ()):
        with suppress(Refused, Inapplicable, Untestable):
            explainer(subject, case, check.way(subject, case), violation)
    if violation.picture and violation.picture.observed == violation.picture.expected:
        violation.picture = None  # the fault needs other inputs than those that were drawn
