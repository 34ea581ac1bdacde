"""loss: the right token is scored, and ignored ones are not."""

from dataclasses import replace

import torch

from ..data.case import Case
from ..primitives.dependence import influence, positions
from ..primitives.loss import SHIFTS, loss_of, scoring, with_ignored
from ..primitives.probing import precise
from ..primitives.violation import Violation
from ..subject import Subject
from .registry import Need, check, require

SCORES = Need("it computes no loss over tokens", lambda subject: "loss_shift" in subject.profile)
IGNORES = Need("it ignores no label", lambda subject: "ignored_label" in subject.profile)
_LABEL = {-1: "the label before it", 0: "its own label", 1: "the next label", 2: "the label two ahead"}


@check("loss.shift", SCORES, most=2)
def shift(subject: Subject, case: Case) -> None:
    require(case.length > 3, "a shorter sequence cannot tell the shifts apart")
    subject, wanted = precise(subject), subject.profile.value("loss_shift")
    found = scoring(subject, subject.draw(case), case.seed)
    if not found.fits(wanted):
        other = next((other for other in SHIFTS if found.fits(other)), None)
        across = (
            case.batch > 1
            and other is None
            and scoring(subject, subject.draw(case).samples([0]), case.seed).fits(wanted)
        )
        cause = (
            f"Position t is scored against {_LABEL[other]}."
            if other is not None
            else "It is right for one sample alone: labels are shifted or matched across samples." * across
        )
        seen = f"A changed label does not move the loss as scoring position t against {_LABEL.get(wanted)} would."
        raise Violation(seen, cause, part="")


@check("loss.ignores-padding", SCORES, IGNORES, most=2)
def ignores_padding(subject: Subject, case: Case) -> None:
    require(case.length > 3, "a shorter sequence leaves no label")
    subject, profile = precise(subject), subject.profile
    inputs, label, shift = subject.draw(case), profile.value("ignored_label"), profile.value("loss_shift")
    found = scoring(subject, inputs, case.seed)
    require(found.fits(shift), "its loss is no cross-entropy of its logits")
    ignored = positions(inputs) >= 2 + (case.split + 2 * torch.arange(case.batch)[:, None]) % (case.length - 2)
    labels, left_out, counted = with_ignored(found, shift, label, ignored)
    loss = loss_of(subject, inputs, labels)
    allowed = found.rounding * (1 + labels.numel() ** 0.5)  # the weight of a token is itself measured
    if not abs(loss - left_out) <= allowed:
        share = float((labels != label)[:, shift:].float().mean())
        guesses = {
            f"The label {label} is scored like any token.": counted,
            "Ignored labels add nothing, yet the mean still counts them.": left_out * share,
        }
        cause = next((cause for cause, value in guesses.items() if abs(loss - value) <= allowed), "")
        seen = f"With some labels set to {label} the loss is {loss:.5g}; the other labels give {left_out:.5g}."
        raise Violation(seen, cause, part="", numbers=(loss, left_out, allowed))


@check("loss.shift", SCORES, Need("", lambda subject: subject.facts.get("shifts_labels")), most=1)
def decoder_input_is_shifted_right(subject: Subject, case: Case) -> None:
    """Given labels alone, position t must be fed label t - 1, and not the label that it is to predict."""
    convention = subject.convention
    as_labels = {role: name for role, name in convention.roles.items() if role != "labels"} | {
        "x": convention.roles["labels"]
    }
    suppliers = {name: supply for name, supply in convention.suppliers.items() if name != as_labels["x"]}
    fed = replace(subject, convention=replace(convention, roles=as_labels, suppliers=suppliers))
    inputs = fed.draw(case)
    moved = influence(fed, inputs, positions(inputs) == case.split - 1, f"changing label {case.split - 1}")
    try:
        moved.expect_still(positions(inputs) < case.split)
    except Violation as violation:
        violation.cause, violation.part = (
            "The labels are not shifted right: the decoder is fed what it must predict.",
            "",
        )
        raise
    moved.expect_moved(positions(inputs) == case.split)
