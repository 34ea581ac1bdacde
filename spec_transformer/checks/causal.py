"""causal: a position reads its past, all of it, and nothing later."""

from dataclasses import replace

import torch

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import Influence, influence, picture, positions
from ..primitives.draws import causal_inputs
from ..primitives.dropout import training_without_dropout
from ..primitives.graph import Trace
from ..primitives.oracle import extremes
from ..primitives.probing import precise, sites_in, traced
from ..primitives.trace import record
from ..primitives.violation import Violation, require, required
from ..subject import Inputs, Port, Subject
from ..subject.routes import Route, describe, made_causal, must_read, routes
from .needs import CAUSAL, PLAIN_FUNCTION, TRAINS, VISIBLE_SOFTMAX, attends
from .registry import check


def changed_future(subject: Subject, inputs: Inputs, case: Case, route: Route, when: str = "") -> Influence:
    require(case.length > 1, "one token has no future")
    what = f"{when}changing the tokens from {case.split} on{describe(route)}"
    return influence(subject, inputs, positions(inputs) >= case.split, what)


@check("causal.no-leak", CAUSAL, over=routes)
def no_leak(subject: Subject, case: Case, route: Route) -> None:
    subject, inputs = causal_inputs(subject, case, route)
    moved = changed_future(subject, inputs, case, route)
    moved.expect_still(positions(inputs) < case.split)
    moved.expect_moved(positions(inputs) >= case.split)


@check("causal.no-leak", CAUSAL, over=routes, supplement=True)
def no_leak_into_the_start(subject: Subject, case: Case, route: Route) -> None:
    """The long cases change only their late tokens. Rows that are read in the wrong order leak early ones."""
    require(case.length >= 32, "the usual split is early enough")
    no_leak(subject, replace(case, split=case.length // 4), route)


@check("causal.no-leak", CAUSAL, PLAIN_FUNCTION, over=routes, most=2, supplement=True)
def no_leak_at_extremes(subject: Subject, case: Case, route: Route) -> None:
    require(not isinstance(route, Port), "a mask at extreme scores is for mask.zero-weight")
    _, inputs = causal_inputs(subject, case, route)
    for scores, extreme in extremes(subject, inputs).items():
        moved = changed_future(subject, extreme, case, route, f"with scores {scores}, ")
        if moved.before.isfinite().all():  # else it is softmax.stable that fails
            moved.expect_still(positions(inputs) < case.split)


@check("causal.no-leak", CAUSAL, TRAINS, over=routes, most=2, supplement=True)
def no_leak_in_training(subject: Subject, case: Case, route: Route) -> None:
    """Dropout stays on, since it may decide the code path. Only an expert's follows its share of the tokens."""
    trace = traced(subject)
    has_experts = trace is not None and any(node.sources and node.does("routing") for node in trace.nodes)
    training = training_without_dropout(subject) if has_experts else subject.training()
    subject, inputs = causal_inputs(training, case, route)
    moved = changed_future(subject, inputs, case, route, "in train mode, ")
    try:
        moved.expect_still(positions(inputs) < case.split)
    except Violation as violation:
        require(not _picks_tokens_at_random(record(subject, inputs)), "in train mode it drops tokens at random")
        violation.context = "training"
        raise


def _picks_tokens_at_random(trace: Trace) -> bool:
    """As patch dropout does. An output's place then says nothing of its token's."""
    for node in trace.nodes:
        if node.sources and (node.does("lookup") or node.name == "gather"):
            drawn = [step for index in node.constants for step in trace.among(index.ancestors) if step.does("random")]
            if drawn:
                return True
    return False


@check("causal.sees-past", CAUSAL, VISIBLE_SOFTMAX, over=routes, structural=True, supplement=True)
def attends_to_itself(subject: Subject, case: Case, route: Route) -> None:
    """From outside, a position always seems to read itself: through its query and through the skip."""
    subject = precise(subject)
    inputs = made_causal(subject, subject.draw(case), route)
    trace = traced(subject, case=case) if route == "itself" else record(subject, inputs)
    own = [site for site in sites_in(subject, trace) if site.reads_own_sequence and site.is_square(case.length)]
    for site in required(own, "its weights are not one per pair of positions"):
        reads = (site.matrix() > 0).any(0).cpu()
        if not reads.diagonal()[1:].any() and reads.diagonal(-1).all():
            cause = "The mask hides the diagonal: it is off by one, and the first position has nothing to read."
            drawn = picture(torch.ones_like(reads).tril(), reads)
            raise site.violation("No position gives weight to itself.", cause, picture=drawn, root=True)


@check("causal.sees-past", CAUSAL, over=routes)
def sees_past(subject: Subject, case: Case, route: Route) -> None:
    readers = must_read(subject, case.length, causal=True)
    if not attends(subject):  # a recurrence may forget
        readers = readers.triu(-1)
    subject, inputs = causal_inputs(subject, case, route)
    before = subject(inputs)
    for key in sorted({0, case.split - 1}):
        what = f"changing token {key}{describe(route)}"
        moved = influence(subject, inputs, positions(inputs) == key, what, before=before)
        moved.expect_moved(readers[:, key].expand(case.batch, -1))


@check("causal.prefix", CAUSAL, over=routes)
def prefix(subject: Subject, case: Case, route: Route) -> None:
    stop = subject.lengths.nearest(case.split)
    require(stop < case.length, "it takes one length only")
    subject, inputs = causal_inputs(subject, case, route)
    what = f"running the first {stop} of {case.length} tokens alone{describe(route)} moved {{place}}"
    expect_same(subject, inputs, subject(inputs.span(0, stop)), subject(inputs)[:, :stop], what)
