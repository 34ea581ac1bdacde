"""causal: a position reads its past, all of it, and nothing later."""

import torch

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same
from ..primitives.dependence import influence, picture, positions
from ..primitives.probing import precise, sites_in, traced
from ..primitives.trace import record
from ..subject import Port, Subject
from ..subject.modules import type_name
from ..subject.routes import Route, describe, made_causal, must_read, routes
from .draws import causal_inputs
from .mode import NoDropout
from .needs import ATTENDS, CAUSAL, INNER, PLAIN_FUNCTION
from .oracle import extremes
from .registry import Need, check, require

TRAINS = Need("it has no train mode", lambda subject: isinstance(subject.obj, torch.nn.Module))


@check("causal.no-leak", CAUSAL, over=routes)
def no_leak(subject: Subject, case: Case, route: Route) -> None:
    require(case.length > 1, "one token has no future")
    subject, inputs = causal_inputs(subject, case, route)
    future = positions(inputs) >= case.split
    moved = influence(subject, inputs, future, f"changing the tokens from {case.split} on{describe(route)}")
    moved.expect_still(~future)
    moved.expect_moved(future)


@check("causal.no-leak", CAUSAL, PLAIN_FUNCTION, over=routes, most=2)
def no_leak_at_extremes(subject: Subject, case: Case, route: Route) -> None:
    require(case.length > 1 and not isinstance(route, Port), "one token has no future")
    _, inputs = causal_inputs(subject, case, route)
    future = positions(inputs) >= case.split
    for scores, extreme in extremes(subject, inputs).items():
        what = f"with scores {scores}, changing the tokens from {case.split} on{describe(route)}"
        moved = influence(subject, extreme, future, what)
        if moved.before.isfinite().all():  # else it is softmax.stable that fails
            moved.expect_still(~future)


@check("causal.no-leak", CAUSAL, TRAINS, over=routes, most=2)
def no_leak_in_training(subject: Subject, case: Case, route: Route) -> None:
    require(case.length > 1, "one token has no future")
    training = subject.training()
    if says("experts", *map(type_name, subject.modules.values())):  # an expert's dropout follows its share of tokens
        training = training.under(lambda call: NoDropout())
    subject, inputs = causal_inputs(training, case, route)
    future = positions(inputs) >= case.split
    influence(
        subject, inputs, future, f"in train mode, changing the tokens from {case.split} on{describe(route)}"
    ).expect_still(~future)


@check("causal.sees-past", CAUSAL, INNER, over=routes, structural=True)
def attends_to_itself(subject: Subject, case: Case, route: Route) -> None:
    """From outside, a position always seems to read itself: through its query and through the skip."""
    subject = precise(subject)
    trace = (
        traced(subject, case=case)
        if route == "itself"
        else record(subject, made_causal(subject, subject.draw(case), route))
    )
    own = [site for site in sites_in(subject, trace) if "x" in site.keys.sources]
    square = [site for site in own if site.matrix().shape[1:] == (case.length, case.length)]
    require(square, "its weights are not one per pair of positions")
    for site in square:
        reads = (site.matrix() > 0).any(0).cpu()
        if not reads.diagonal()[1:].any() and reads.diagonal(-1).all():
            cause = "The mask hides the diagonal: it is off by one, and the first position has nothing to read."
            raise site.violation(
                "No position gives weight to itself.",
                cause,
                picture=picture(torch.ones_like(reads).tril(), reads),
                root=True,
            )


@check("causal.sees-past", CAUSAL, over=routes)
def sees_past(subject: Subject, case: Case, route: Route) -> None:
    readers = must_read(subject, case.length, causal=True)
    if not ATTENDS.holds(subject):  # a recurrence may forget
        readers = readers.triu(-1)
    subject, inputs = causal_inputs(subject, case, route)
    before = subject(inputs)
    for key in {0, case.split - 1}:
        moved = influence(
            subject, inputs, positions(inputs) == key, f"changing token {key}{describe(route)}", before=before
        )
        moved.expect_moved(readers[:, key].expand(case.batch, -1))


@check("causal.prefix", CAUSAL, over=routes)
def prefix(subject: Subject, case: Case, route: Route) -> None:
    stop = subject.lengths.nearest(case.split)
    require(stop < case.length, "it takes one length only")
    subject, inputs = causal_inputs(subject, case, route)
    what = f"running the first {stop} of {case.length} tokens alone{describe(route)} moved {{place}}"
    expect_same(subject, inputs, subject(inputs.span(0, stop)), subject(inputs)[:, :stop], what)
