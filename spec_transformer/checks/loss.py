"""loss: the right token is scored, and ignored ones are not."""

import math
from dataclasses import replace

import torch

from ..data.case import Case
from ..primitives.dependence import influence, positions
from ..primitives.loss import Scoring, loss_of, scoring
from ..primitives.probing import precise
from ..primitives.violation import Unearned, Violation, because, require
from ..subject import Subject
from ..subject.routes import always_causal
from .registry import Need, check

SCORES = Need(lambda subject: "loss_shift" in subject.profile, "it computes no loss over tokens")
IGNORES = Need(lambda subject: "ignored_label" in subject.profile, "it ignores no label")
SHIFTS_LABELS = Need(lambda subject: subject.facts.get("shifts_labels"))
LABELS = {1: "the next label", 0: "its own label", 2: "the label two ahead", -1: "the label before it"}  # by shift


@check("loss.shift", SCORES, most=2)
def shift(subject: Subject, case: Case) -> None:
    require(case.length > 3, "a shorter sequence cannot tell the shifts apart")
    subject, wanted = precise(subject), subject.profile.value("loss_shift")
    scored = scoring(subject, subject.draw(case), case.seed)
    if not scored.fits(wanted):
        seen = f"The loss is not the cross-entropy of each position's logits against {LABELS.get(wanted)}."
        raise Violation(seen, _other_shift(subject, case, scored, wanted), part="")
    if not subject.profile.stated("loss_shift") and wanted != int(always_causal(subject)):
        raise Unearned(
            f"each position is scored against {LABELS[wanted]}, which is right only if the caller's labels suit that. "
            f"If they do, say --declare loss_shift={wanted}"
        )


def _other_shift(subject: Subject, case: Case, scored: Scoring, wanted: int) -> str:
    if fitting := [label for shift, label in LABELS.items() if scored.fits(shift)]:
        return f"Position t is scored against {fitting[0]}."
    twice = replace(scored, log_probabilities=scored.log_probabilities.exp().log_softmax(-1))
    if any(map(twice.fits, LABELS)):
        return "The logits go through a softmax before the cross-entropy, which takes its own."
    if case.batch > 1 and scoring(subject, subject.draw(case).samples([0]), case.seed).fits(wanted):
        return "It is right for one sample alone: labels are shifted or matched across samples."
    return ""


@check("loss.shift", SCORES, SHIFTS_LABELS, most=1)
def decoder_input_is_shifted_right(subject: Subject, case: Case) -> None:
    """Given labels alone, position t must be fed label t - 1, and not the label that it is to predict."""
    roles, suppliers = dict(subject.convention.roles), dict(subject.convention.suppliers)
    roles["x"] = roles.pop("labels")
    del suppliers[roles["x"]]
    fed = subject.calling(roles=roles, suppliers=suppliers)
    inputs = fed.draw(case)
    moved = influence(fed, inputs, positions(inputs) == case.split - 1, f"changing label {case.split - 1}")
    with because("The labels are not shifted right: the decoder is fed what it must predict.", part=""):
        moved.expect_still(positions(inputs) < case.split)
    moved.expect_moved(positions(inputs) == case.split)
    last = influence(fed, inputs, positions(inputs) == case.length - 1, "changing the last label", before=moved.before)
    with because("The labels are rolled, not shifted: the last one is fed first.", part=""):
        last.expect_still(positions(inputs) >= 0)


@check("loss.ignores-padding", SCORES, IGNORES, most=2)
def ignores_padding(subject: Subject, case: Case) -> None:
    require(case.length > 3, "a shorter sequence leaves no label")
    subject, profile = precise(subject), subject.profile
    inputs, label, shift = subject.draw(case), profile.value("ignored_label"), profile.value("loss_shift")
    scored = scoring(subject, inputs, case.seed)
    require(scored.fits(shift), "its loss is no cross-entropy of its logits")
    kept = 2 + (case.split + 2 * torch.arange(case.batch)) % (case.length - 2)  # another number for each sample
    labels, left_out, counted = scored.ignoring(shift, label, positions(inputs) >= kept[:, None])
    loss = loss_of(subject, inputs, labels).item()
    allowed = scored.rounding * (1 + math.sqrt(labels.numel()))  # the weight of a token is itself measured
    if not abs(loss - left_out) <= allowed:
        share = float((labels != label)[:, shift:].float().mean())
        guesses = {
            f"The label {label} is scored like any token.": counted,
            "Ignored labels add nothing, yet the mean still counts them.": left_out * share,
        }
        cause = next((cause for cause, value in guesses.items() if abs(loss - value) <= allowed), "")
        seen = f"With some labels set to {label} the loss is {loss:.5g}; the other labels give {left_out:.5g}."
        raise Violation(seen, cause, part="", numbers=(loss, left_out, allowed))
