"""mask: what is hidden stays hidden, and nothing else changes."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere, influence, positions
from ..primitives.formula import expect_finite, fails
from ..primitives.probing import precise, sites_in, sites_of
from ..primitives.scores import gain_to, logits_at, with_scores
from ..primitives.sites import Site
from ..primitives.trace import record
from ..primitives.violation import Violation, vaguely
from ..subject import Inputs, Port, Subject
from ..subject.caches import decode
from ..subject.routes import Route, always_causal, describe, made_causal, must_read, routes
from ..subject.subject import Call
from .draws import for_port, holes, noise, real_rows, right_padding, unmasked_or_ports
from .needs import CACHED, INNER, MASKED, PLAIN_FUNCTION
from .oracle import EXTREME, extremes
from .registry import Need, check, require

FAINT = 1e-4  # a key with less of its usual weight than this is meant to be hidden
PER_SAMPLE = Need("it takes no padding mask", lambda subject: any(port.per_sample for port in subject.ports))


def ports(subject: Subject) -> tuple[Port, ...]:
    return subject.ports


def padding_ports(subject: Subject) -> list[Port]:
    return [port for port in subject.ports if port.per_sample]


def expect_hidden(subject: Subject, inputs: Inputs, port: Port, keep: Tensor, when: str = "") -> Tensor:
    """The content of what `keep` hides moves no real output. Returns the output."""
    rows, what = real_rows(subject, inputs, port, keep), f"{when}changing what `{port.name}` hides"
    if port.pad_id is None:
        moved = influence(subject, inputs, ~keep, what, port.memory)
        moved.expect_still(rows)
        return moved.before
    out = subject(inputs)
    if not subject.pooled:  # a sum over positions may rely on the padding's embedding being zero
        expect_same(subject, inputs, _other_padding(subject, port.pad_id)(inputs), out, f"{what} moved {{place}}", rows)
    return out


def _other_padding(subject: Subject, pad_id: int) -> Subject:
    """The subject with another embedding for its pad token."""

    def replace_rows(module: nn.Module, args: Any, out: Tensor) -> Tensor:
        return out + (args[0] == pad_id)[..., None] * torch.linspace(-1, 1, out.size(-1)).to(out)

    @contextmanager
    def changed(call: Call) -> Iterator[None]:
        sizes = {stream.tokens[-1] for stream in (subject.stream, subject.memory) if stream and stream.tokens}
        with ExitStack() as stack:
            for path, module in call.subject.modules.items():
                if (
                    isinstance(module, nn.Embedding)
                    and module.num_embeddings > min(sizes)
                    and "pos" not in path
                    and "wpe" not in path
                ):
                    stack.enter_context(module.register_forward_hook(replace_rows))
            yield

    return subject.under(changed)


def padded(subject: Subject, case: Case, port: Port) -> tuple[Inputs, Tensor]:
    inputs = for_port(subject, case, port)
    require(inputs.length_of(port.memory) > 1, "one key cannot be hidden")
    keep = holes(subject, inputs, case, port)
    return inputs.masked(port, keep), keep


@check("mask.zero-weight", MASKED, over=ports)
def zero_weight(subject: Subject, case: Case, port: Port) -> None:
    inputs, keep = padded(subject, case, port)
    before = expect_hidden(subject, inputs, port, keep)
    readers = real_rows(subject, inputs, port, keep)
    if not (port.memory or subject.pooled):
        readers = readers & must_read(subject, inputs.length, always_causal(subject))[:, 0]
    first = positions(inputs, port.memory) == 0
    influence(
        subject, inputs, first, f"changing the first key, which `{port.name}` keeps,", port.memory, before
    ).expect_moved(readers)


@check("mask.zero-weight", MASKED, over=ports, most=1)
def hiding_nothing_changes_nothing(subject: Subject, case: Case, port: Port) -> None:
    inputs = for_port(subject, case, port)
    idle = inputs.masked(port, everywhere(inputs, port.memory))
    expect_same(subject, inputs, subject(idle), subject(inputs), f"a `{port.name}` that hides nothing moved {{place}}")


@check("mask.zero-weight", MASKED, PLAIN_FUNCTION, over=ports, most=3)
def zero_weight_at_extremes(subject: Subject, case: Case, port: Port) -> None:
    inputs, keep = padded(subject, case, port)
    for scores, extreme in extremes(subject, inputs).items():
        if (
            subject(extreme)[real_rows(subject, inputs, port, keep)].isfinite().all()
        ):  # else it is softmax.stable that fails
            expect_hidden(subject, extreme, port, keep, f"with scores {scores}, ")


def _flat_weights(site: Site) -> Tensor:
    return with_scores(site, torch.zeros_like(site.scores.node.value))


def _hidden_at_sites(subject: Subject, case: Case, port: Port | None) -> Iterator[tuple[Site, Tensor]]:
    """Each attention's hidden keys: those that lose their weight to the mask, or among equal scores never had any."""
    if port is None:
        for site in sites_of(subject, case) if subject.profile.value("position") != "bias" else []:
            flat = _flat_weights(site)
            faint = flat < FAINT
            yield site, faint & (flat == flat.where(faint, 0.0).amax(site.key_axis, keepdim=True))
        return
    inputs = for_port(subject, case, port)
    calls = inputs.masked(port, everywhere(inputs, port.memory)), padded(subject, case, port)[0]
    for idle, site in zip(*(sites_in(subject, record(subject, given)) for given in calls), strict=False):
        if idle.weights.value.shape == site.weights.value.shape:
            yield site, _flat_weights(site) < FAINT * _flat_weights(idle)


@check("mask.zero-weight", INNER, over=unmasked_or_ports, structural=True)
def inner_zero_weight_at_extremes(subject: Subject, case: Case, port: Port | None) -> None:
    """A key that is hidden among equal scores is hidden among extreme ones. This covers built-in masks too."""
    masked = [(site, hidden) for site, hidden in _hidden_at_sites(precise(subject), case, port) if hidden.any()]
    require([site for site, _ in masked if not site.deferred], "it takes no mask")
    for site, hidden in masked:
        raw, far = site.scores.node.value, gain_to(site, EXTREME)
        hidden = hidden & (_flat_weights(site).where(~hidden, 0.0).sum(site.key_axis, keepdim=True) > 0.01)
        for changed in () if site.deferred else (torch.full_like(raw, -far), noise(raw, case).sign() * far):
            leak = with_scores(site, changed).nan_to_num().where(hidden, 0.0).max().item()
            if leak > torch.finfo(raw.dtype).eps:
                fill = logits_at(site, 0.0).min().item()
                cause = f"Hidden scores are only lowered to {fill:.4g}; use -inf or the dtype's minimum."
                raise site.violation(f"With scores of size 1000, a hidden key gets weight {leak:.2g}.", cause)


@check("mask.padding-neutral", PER_SAMPLE, over=padding_ports)
def right_padding_is_neutral(subject: Subject, case: Case, port: Port) -> None:
    inputs = for_port(subject, case, port)
    keep = right_padding(subject, inputs, case, port)
    lengths = subject.memory_lengths if port.memory else subject.lengths
    require(not keep.all() and lengths.least < keep.size(1), "it takes one length only")
    masked = inputs.masked(port, keep)
    out = subject(masked)
    for sample in dict.fromkeys([0, case.batch - 1]):
        real, alone = int(keep[sample].sum()), inputs.samples([sample] * subject.fixed.get("batch", 1))
        unpadded = subject(alone.shorter_memory(real) if port.memory else alone.span(0, real))[:1]
        what = f"padding a sequence of {real} to {keep.size(1)} under `{port.name}` moved {{place}}"
        expect_same(subject, masked, out[sample : sample + 1, : unpadded.size(1)], unpadded, what)


@check("mask.padding-neutral", PER_SAMPLE, over=padding_ports, most=3)
def left_padding_is_unread(subject: Subject, case: Case, port: Port) -> None:
    require(not (port.keeps_first or subject.pooled), "it takes no padding on the left")
    inputs = for_port(subject, case, port)
    keep = right_padding(subject, inputs, case, port).flip(1)
    inputs = inputs.masked(port, keep)
    expect_finite(subject(inputs), "With padding on the left", real_rows(subject, inputs, port, keep))
    expect_hidden(subject, inputs, port, keep, "with padding on the left, ")


@check("mask.empty-row", MASKED, over=ports, most=3)
def empty_row(subject: Subject, case: Case, port: Port) -> None:
    """A whole sample where masks are per sample, and else one query of a bare attention."""
    inputs = for_port(subject, case, port)
    allowed = everywhere(inputs, port.memory)[:, None].repeat(1, inputs.length, 1)
    rows = real_rows(subject, inputs, None, None).clone()
    if port.per_sample and case.batch > 1:
        allowed[0] = rows[0] = False
    else:
        require(port.per_query and subject.bare and case.length > 1, "one of its rows cannot be masked alone")
        allowed[:, 0] = rows[:, 0] = False
    idle = subject(inputs.masked(port, torch.ones_like(allowed)))
    expect_same(
        subject,
        inputs,
        subject(inputs.masked(port, allowed)),
        idle,
        "masking all keys of another row moved {place}",
        rows,
    )


def _pairs(subject: Subject) -> list[tuple[Route, Port]]:
    """A way to be causal with another mask: one of each pair of parameters."""
    pairs = {
        (route.name if isinstance(route, Port) else route, port.name, port.memory, port.per_query): (route, port)
        for route, port in itertools.product(routes(subject)[::-1], subject.ports[::-1])
        if not (isinstance(route, Port) and route.clashes(port)) and not (port.memory and subject.bare)
    }
    return list(pairs.values())[::-1]


@check("mask.combines", Need("it takes no two kinds of mask", _pairs), over=_pairs, most=3)
def combines_with_causality(subject: Subject, case: Case, pair: tuple[Route, Port]) -> None:
    route, port = pair
    require(case.length > 1 and not subject.pooled, "it has no future to hide")
    masked, keep = padded(subject, case, port)
    future, rows = positions(masked) >= case.split, real_rows(subject, masked, port, keep)

    def no_leak(inputs: Inputs) -> None:
        what = f"given `{port.name}`{describe(route)}, changing the tokens from {case.split} on"
        influence(subject, made_causal(subject, inputs, route), future, what).expect_still(~future & rows)

    try:
        no_leak(masked)
        expect_hidden(
            subject, made_causal(subject, masked, route), port, keep, f"{describe(route).strip()}, ".lstrip(", ")
        )
    except Violation as violation:
        alone = fails(lambda: no_leak(for_port(subject, case, port))) or (
            route != "itself" and fails(lambda: expect_hidden(subject, masked, port, keep))
        )
        leaks = fails(lambda: no_leak(masked))
        require(not alone and (leaks or route != "itself"), "one of the masks fails even alone")
        lost = ("causality", f"`{port.name}`") if leaks else (f"`{port.name}`", "causality")
        violation.cause = (
            violation.cause or f"Each works alone, but {lost[0]} is dropped when {lost[1]} is also asked for."
        )
        raise


@check("mask.combines", CACHED, PER_SAMPLE, over=padding_ports, most=2)
def combines_with_cache(subject: Subject, case: Case, port: Port) -> None:
    require(
        routes(subject) and case.length > 3 and port.pad_id is None and not port.right_only, "its cache takes no mask"
    )
    require(not (port.memory and subject.bare), "its cache takes no mask")
    inputs = made_causal(subject, for_port(subject, case, port), routes(subject)[0])
    require(not any(port.clashes(given) and not given.per_sample for given in inputs.masks), "its cache takes no mask")
    keep = right_padding(subject, inputs, case, port)
    if not (port.memory or port.keeps_first):  # a decoded token is never padding
        keep = keep.flip(1) | (torch.arange(case.length) >= case.length - 2)
    inputs, stops = inputs.masked(port, keep), [case.length - 2, case.length - 1, case.length]
    rows = real_rows(subject, inputs, port, keep)
    before, after = (
        decode(subject.fresh(), given, stops) for given in (inputs, subject.redraw(inputs, ~keep, port.memory))
    )
    require(not fails(lambda: expect_hidden(subject, inputs, port, keep)), "the mask fails even without the cache")
    what = f"in cached decoding, changing what `{port.name}` hides moved {{place}}"
    with vaguely():
        expect_same(subject, inputs, after, before, what, rows)
