"""Why attention reads the future."""

from dataclasses import replace

import torch
from torch import Tensor

from ..primitives.dependence import picture, strengths
from ..primitives.draws import causal_inputs, with_holes
from ..primitives.dropout import training_without_dropout
from ..primitives.graph import Node
from ..primitives.probing import precise
from ..primitives.scores import visible
from ..primitives.signals import varies
from ..primitives.sites import Site, sites
from ..primitives.trace import record
from ..subject import Inputs, Subject
from ..subject.routes import distances, made_causal, must_read
from .failure import LONGEST, Failure
from .reach import observed

TELLING_LENGTH = 9  # at which the shapes of leaks differ
LOWER_THEM = "Use -inf or the dtype's minimum."


def leak(failure: Failure) -> None:
    case, route, violation = failure.case, failure.way, failure.violation
    if case.length > LONGEST:
        return
    in_training = violation.context == "training"
    subject = training_without_dropout(failure.subject) if in_training else failure.subject
    if failure.drawable:
        seen = observed(*causal_inputs(subject, case, route)) > 0
        violation.picture = picture((seen | must_read(subject, case.length, causal=True)).tril(), seen)
    longer = subject.fit(replace(case, length=max(case.length, TELLING_LENGTH)))
    subject, inputs = causal_inputs(precise(subject), longer, route)
    own = [site for site in _own_sites(subject, inputs) if not site.deferred and site.is_square(inputs.length)]
    if leaking := next((site for site in own if _reads(site).triu(1).any()), None):
        violation.cause = _weak_fill(leaking) or _shape_of_leak(_reads(leaking), leaking)
        _blame_mask(failure, leaking)
    elif own:
        violation.cause = _beside_attention(own[0])
    else:
        violation.cause = _shape_of_leak(observed(subject, inputs) > 0, None)
    if in_training and violation.cause:
        violation.cause = f"In train mode only: {violation.cause[0].lower()}{violation.cause[1:]}"


def combined(failure: Failure) -> None:
    """The place and the picture, for a mask that is given together with causality."""
    if not isinstance(failure.way, tuple):
        return
    (route, port), subject = failure.way, precise(failure.subject)
    inputs = made_causal(subject, with_holes(subject, subject.probe, port)[0], route)
    if leaking := next((site for site in _own_sites(subject, inputs) if site.matrix().triu(1).any()), None):
        _blame_mask(failure, leaking)
    if failure.drawable and not port.memory and port.pad_id is None:
        inputs, keep = with_holes(failure.subject, failure.case, port)
        seen = strengths(failure.subject, made_causal(subject, inputs, route))[0] > 0
        real_rows = keep[0][:, None]
        failure.violation.picture = picture((keep[0] & real_rows).tril(), seen & real_rows)


def _own_sites(subject: Subject, inputs: Inputs) -> list[Site]:
    return [site for site in sites(record(subject, inputs)) if subject.headed or site.reads_own_sequence]


def _reads(site: Site) -> Tensor:
    return (site.matrix().nan_to_num(1.0) > 0).any(0).cpu()


def _blame_mask(failure: Failure, site: Site) -> None:
    """The fault lies where the mask was made, which may be far above the attention that gets it."""
    mask = site.mask
    failure.violation.part = site.softmax.module
    if mask is not None and mask.redo is not None:  # else it was stored, or is ours
        failure.blame(mask)
    elif wiper := _wiper(site):
        failure.blame(wiper, f"A look-ahead mask is made, and after `{wiper.name}` on this line it hides nothing.")


def _wiper(site: Site) -> Node | None:
    """The operation that turns a triangular mask into a constant, on its way to the scores."""
    for triangle in _triangles(site):
        masks = [node for node in site.trace.between(triangle, site.logits) if not site.scores.node.feeds(node)]
        if varies(triangle.value) and (flat := [node for node in masks if not varies(node.value)]):
            return flat[0] if flat[0].value.numel() > 1 else None
    return None


def _triangles(site: Site) -> list[Node]:
    return [node for node in site.trace.among(site.logits.ancestors) if node.does("triangle")]


def _beside_attention(site: Site) -> str:
    softmax, weights = site.softmax.value, site.weights.value
    if softmax.numel() == weights.numel() and (softmax > 0).sum() > (weights > 0).sum():
        return "The mask is applied after the softmax."
    return "No attention weight falls on the future: the leak is in other code that mixes positions."


def _weak_fill(site: Site) -> str:
    """Among equal products, the logits take one value where they are kept and another where they are hidden."""
    at_zero, at_one = site.logits_at(0.0).unique(), site.logits_at(1.0).unique()
    if len(at_zero) == 2 and visible(at_zero).all():
        if at_zero[0] == at_one[0]:
            return f"Future scores are only set to {at_zero[0].item():.4g}. {LOWER_THEM}"
        return f"Future scores end up only {at_zero.diff().item():.3g} from the others. {LOWER_THEM}"
    if len(at_zero) == 1 and len(at_one) == 2:
        return "Future scores become about 0, as by multiplying with the mask, and 0 still gets weight. Use -inf."
    return ""


def _shape_of_leak(reads: Tensor, site: Site | None) -> str:
    length, future = len(reads), reads.triu(1)
    if not future.any():
        return ""
    if not reads.tril(-1)[:-1].any():
        return "The mask is transposed or inverted: each position reads its future and not its past."
    if not future[1:].any():
        return "The first position has no key to read, so its weight spreads over the hidden ones."
    behind = distances(length)[reads]
    ahead, back = -int(behind.min()), int(behind.max())
    if torch.equal(future, torch.ones_like(reads).triu(1).tril(ahead)):
        return _no_mask(site) if ahead == length - 1 else _band(ahead, back)
    blocks = torch.arange(length) // (ahead + 1)
    if torch.equal(future, (blocks[:, None] == blocks).triu(1)):
        return f"There is no look-ahead mask inside each block of {ahead + 1} positions."
    return _late_start(future) if site is None else ""


def _no_mask(site: Site | None) -> str:
    if site and _triangles(site):
        return "A look-ahead mask is made and reaches the scores, but does not lower them to -inf."
    return "There is no look-ahead mask: every position sees all later ones."


def _band(ahead: int, back: int) -> str:
    if ahead == back:
        return f"The window is two-sided: every position sees {ahead} ahead as well as {back} back."
    tokens = "one token" if ahead == 1 else f"{ahead} tokens"
    return f"Every position sees exactly {tokens} ahead. The mask's diagonal is off by {ahead}."


def _late_start(future: Tensor) -> str:
    """A tiled kernel may mask its first tile alone."""
    first = int(future.any(0).int().argmax())
    if first <= 3:
        return ""
    start = f"Keys before {first} are masked rightly and later ones are not"
    restarts = future[0, first] and not future[0, first + 1 : first + 2].any()
    return f"{start}: positions restart at 0 in each tile of {first}." if restarts else f"{start}."
