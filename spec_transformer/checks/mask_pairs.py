"""mask.combines: causality, padding and the cache all still apply when given together."""

import itertools
from dataclasses import replace

import torch

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import influence, positions
from ..primitives.draws import for_port, real_rows, right_padding, with_holes
from ..primitives.padding import expect_hidden
from ..primitives.violation import because, fails, noting, require
from ..subject import Inputs, Port, Subject
from ..subject.caches import decode
from ..subject.routes import Route, causal_if_possible, describe, made_causal, routes
from .needs import CACHED, PADDED, padding_ports
from .registry import Need, check

DROPPED = "Each works alone, but {} is dropped when {} is also asked for."
ALONE = "one of the masks fails even alone"


def pairs(subject: Subject) -> list[tuple[Route, Port]]:
    """A way to be causal with another mask. Of several forms for the same parameters, the first stands for all."""
    found: dict[object, tuple[Route, Port]] = {}
    for route, port in itertools.product(routes(subject), subject.ports):
        if not (isinstance(route, Port) and route.clashes(port)) and not (port.memory and subject.bare):
            found.setdefault((str(route), port.name, port.memory, port.per_query), (route, port))
    return list(found.values())


@check("mask.combines", Need(pairs, "it takes no two kinds of mask"), over=pairs, most=3)
def combines_with_causality(subject: Subject, case: Case, pair: tuple[Route, Port]) -> None:
    route, port = pair
    require(case.length > 1 and not subject.pooled, "it has no future to hide")
    masked, keep = with_holes(subject, case, port)
    future, rows = positions(masked) >= case.split, real_rows(subject, masked, port, keep)

    def expect_no_leak(inputs: Inputs) -> None:
        what = f"given {port}{describe(route)}, changing the tokens from {case.split} on"
        influence(subject, made_causal(subject, inputs, route), future, what).expect_still(~future & rows)

    def expect_padding_hidden() -> None:
        expect_hidden(subject, made_causal(subject, masked, route), port, keep, f"{describe(route).strip()}, ")

    leaks = fails(expect_no_leak, masked)
    if not leaks and (route == "itself" or not fails(expect_padding_hidden)):  # "itself" is mask.zero-weight's call
        return
    require(not fails(expect_no_leak, for_port(subject, case, port)), ALONE)
    require(route == "itself" or not fails(expect_hidden, subject, masked, port, keep), ALONE)
    with because(DROPPED.format("causality", port)):
        expect_no_leak(masked)
    with because(DROPPED.format(port, "causality")):
        expect_padding_hidden()


def _flag_and_memory_ports(subject: Subject) -> list[Port]:
    return [port for port in subject.ports if port.memory and subject.headed and subject.takes("causal")]


@check("mask.combines", Need(_flag_and_memory_ports), over=_flag_and_memory_ports, most=1, supplement=True)
def combines_with_the_flag_over_more_keys(subject: Subject, case: Case, port: Port) -> None:
    """Among as many queries as keys, causality alone hides right padding from every real query."""
    inputs, keep = with_holes(subject, subject.fit(replace(case, memory=case.length + 2)), port)
    require(not fails(expect_hidden, subject, inputs, port, keep), ALONE)
    with because(DROPPED.format(port, "causality")):
        expect_hidden(subject, replace(inputs, causal=True), port, keep, "with the causal flag set, ")


@check("mask.combines", CACHED, PADDED, over=padding_ports, most=2)
def combines_with_cache(subject: Subject, case: Case, port: Port) -> None:
    require(case.length > 3, "a shorter sequence leaves no padding before its steps")
    inputs = causal_if_possible(subject, for_port(subject, case, port))
    require(routes(subject) and _masks_steps(subject, inputs, port), "its cache takes no mask")
    keep, stops = right_padding(subject, inputs, case, port), [case.length - 2, case.length - 1, case.length]
    if not (port.memory or port.keeps_first):  # a decoded token is never padding
        keep = keep.flip(1) | (torch.arange(case.length) >= stops[0])
    inputs = inputs.masked(port, keep)
    before = decode(subject.fresh(), inputs, stops)
    require(before.size(1) == case.length, "a cached call returns its last position only")
    after = decode(subject.fresh(), subject.redraw(inputs, ~keep, port.memory), stops)
    require(not fails(expect_hidden, subject, inputs, port, keep), "the mask fails even without the cache")
    rows = real_rows(subject, inputs, port, keep)
    with noting(vague=True):
        expect_same(
            subject, inputs, after, before, f"in cached decoding, changing what {port} hides moved {{place}}", rows
        )
        expect_same(
            subject, inputs, before, subject(inputs), f"decoding under {port}, {{place}} left the full pass", rows
        )


def _masks_steps(subject: Subject, inputs: Inputs, port: Port) -> bool:
    """Whether the port can tell a step which of the cached keys are padding."""
    taken = any(port.clashes(given) and not given.per_sample for given in inputs.masks)
    return not (taken or port.pad_id is not None or port.right_only or (port.memory and subject.bare))
