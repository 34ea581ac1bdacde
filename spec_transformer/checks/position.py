"""position.order-matters: order is signalled, and every table that is held counts."""

from typing import NamedTuple

from torch import Tensor, nn

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same, expect_unlike
from ..primitives.dependence import positions
from ..primitives.draws import noise
from ..primitives.probing import fullest_trace, overwritten, precise, sites_in, trace_of
from ..primitives.signals import position_signal
from ..primitives.tolerance import gap, widened
from ..primitives.violation import Violation, require, required
from ..subject import Subject
from ..subject.modules import held, join, named_steps, paths_to, type_name, walk
from ..subject.routes import always_causal
from .needs import declared_unused
from .registry import Need, check


class HeldTable(NamedTuple):
    module: str
    attribute: str
    tensor: Tensor

    @property
    def path(self) -> str:
        return join(self.module, self.attribute)


def _tables(subject: Subject) -> list[list[HeldTable]]:
    """The position tensors that it holds, grouped so that a table and its caches, in all layers, count as one."""
    groups: dict[str, list[HeldTable]] = {}
    caches = overwritten(fullest_trace(subject))
    for path, module in walk(subject.pristine).items():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            continue
        steps, name = named_steps(path), type_name(module)
        is_table = says("table", *steps[-1:], name) and not (module._modules or says("attention", name))
        tensors = {
            key: t for key, t in held(module).items() if (t.is_floating_point() or t.is_complex()) and t.numel() > 1
        }
        by_content = any(map(_holds_frequencies_or_waves, tensors.values()))
        for attribute, tensor in tensors.items():
            derived = by_content and not tensor.requires_grad and bool((tensor.real % 1 > 0).any())  # and no mask
            if join(path, attribute) not in caches and (is_table or says("table", attribute) or derived):
                groups.setdefault(".".join(steps), []).append(HeldTable(path, attribute, tensor))
    return [group for group in groups.values() if not all(_in_idle_tower(subject, table) for table in group)]


def _holds_frequencies_or_waves(tensor: Tensor) -> bool:
    """Whether it is a fixed vector that falls geometrically, or a fixed table of sines and cosines from angle 0 on."""
    if tensor.requires_grad or tensor.is_meta:
        return False
    values = widened(tensor.real).squeeze()
    if values.ndim == 1:
        steps = values[1:] / values[:-1]
        return len(steps) > 2 and bool(((steps > 0) & (steps < 1)).all() and steps.std() < 1e-2 * steps.mean())
    starts_whole = values.ndim > 1 and bool(((values[0] == 0) | (values[0] == 1)).all())
    return starts_whole and bool(values.abs().max() <= 1 and values.min() < 0 and (values % 1 != 0).any())


def _in_idle_tower(subject: Subject, table: HeldTable) -> bool:
    """Whether the table belongs to a stack of layers that no call runs, such as a vision tower under text."""
    trace = fullest_trace(subject)
    ran = {path for span in trace.spans for path in paths_to(span.path)} if trace else set(subject.modules)
    tower = next((path for path in paths_to(table.module) if path not in ran), None)
    return tower in subject.modules and sum(weight.ndim > 1 for weight in subject.modules[tower].parameters()) > 2


def _meant_to_have_order(subject: Subject) -> bool:
    unordered = subject.profile.stated("position") and subject.profile.value("position") == "none"
    return always_causal(subject) or not unordered


def _pinned_signal(subject: Subject) -> bool:
    has_parts = subject.layered or subject.kind == "attention-module"
    pinned = has_parts and "position" in subject.facts.get("pinned", ())
    return pinned and subject.profile.value("position") in ("learned", "sinusoid", "bias")


PINNED = Need(_pinned_signal)
ENCODING = Need(lambda subject: subject.kind == "position", "it is no position encoding")
OF_TOKENS = Need(
    lambda subject: subject.kind == "model" and subject.profile.value("input") != "features", "it is no model of tokens"
)
ORDERED = Need(_meant_to_have_order, "it is declared to have no position signal")
HOLDS_TABLE = Need(lambda subject: subject.kind != "position" and _tables(subject), "it holds no position table")


@check("position.order-matters", OF_TOKENS, ORDERED, most=1)
def order_matters(subject: Subject, case: Case) -> None:
    """Swapping two different first tokens does more than swap the first two outputs."""
    subject = precise(subject)
    drawn = subject.draw(case)
    sides = drawn.sides if subject.memory and subject.memory.tokens else (False,)
    for memory in required([side for side in sides if drawn.length_of(side) > 2], "two tokens leave no third"):
        rest = range(2, drawn.length_of(memory))
        inputs = subject.redraw(drawn.reordered([0, 0, *rest], memory), positions(drawn, memory) == 1, memory)
        out, swapped = subject(inputs), subject(inputs.reordered([1, 0, *rest], memory))
        if not (memory or subject.pooled):
            out, swapped = (out[:, 2:], swapped[:, 2:]) if always_causal(subject) else (out[:, [1, 0, *rest]], swapped)
        tokens = "source tokens" if memory else "tokens"
        cause = f"No position signal reaches the {tokens}. If that is meant, say --declare position=none."
        expect_unlike(subject, inputs, swapped, out, f"Swapping the first two {tokens} changes nothing else.", cause)


@check("position.order-matters", HOLDS_TABLE, most=1)
def tables_count(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=not subject.bare)
    out, groups = subject(inputs), [group for group in _tables(subject) if not declared_unused(subject, group[0].path)]
    for group in required(groups, "its position tables are declared unused"):
        changed, name = subject.fresh(), group[0].path
        for module, attribute, tensor in group:
            other = tensor.detach() * (1 + noise(tensor.real, case) / 2) + noise(tensor.real, case, 2) / 2
            setattr(
                changed.modules[module], attribute, nn.Parameter(other) if isinstance(tensor, nn.Parameter) else other
            )
        cause = f"The position table `{name}` is held and never used."
        expect_unlike(subject, inputs, changed(inputs), out, f"Changing `{name}` changes no output.", cause)


@check("position.order-matters", OF_TOKENS, HOLDS_TABLE, most=1)
def added_table_tells_positions_apart(subject: Subject, case: Case) -> None:
    """A causal mask alone gives away the order, and would hide a table that adds the same to every position."""
    subject = precise(subject)
    require(_adds_table(subject) and not subject.pooled, "it adds no table")
    require(case.length > 1, "one position has no order")
    inputs = subject.draw(case)
    out = subject(inputs.repeating_first_token(memory=False))
    seen = "A run of one repeated token gives the same output at every position."
    cause = "The table is not added to these tokens, or not indexed by their position."
    expect_unlike(subject, inputs, out, out[:, :1].expand_as(out), seen, cause)


def _adds_table(subject: Subject) -> bool:
    """Whether it holds an absolute table as wide as its embeddings."""
    widths = {module.embedding_dim for module in subject.modules.values() if isinstance(module, nn.Embedding)}
    tables = [table for group in _tables(subject) for table in group if table.tensor.ndim > 1]
    absolute = [table for table in tables if not (says("bias", table.path) or says("rotary", table.path))]
    relative = subject.profile.value("position") in ("rotary", "bias")
    return not relative and any(table.tensor.size(-1) in widths for table in absolute)


@check("position.order-matters", PINNED, structural=True, supplement=True)
def pinned_signal_is_there(subject: Subject, case: Case) -> None:
    """A causal mask alone gives away the order, so a decoder that has lost its encoding passes the other tests."""
    trace = trace_of(subject, case)
    if position_signal(trace, sites_in(subject, trace), subject.probe.length) == "none":
        seen = f"The baseline has {subject.profile.value('position')} positions, and no position signal is left."
        raise Violation(seen, part="")


@check("position.order-matters", ENCODING)
def positions_differ_and_samples_do_not(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    require(case.length > 1, "one position has no order")
    inputs = subject.draw(case).samples([0] * case.batch).repeating_first_token()
    out = subject(inputs)
    try:
        expect_same(subject, inputs, out, out[:1].expand_as(out), "on equal samples, {place} differs from sample 0")
    except Violation as violation:
        if gap(out, out[:, :1]).max() == 0:
            violation.cause, violation.root = "The table is indexed by the batch axis, not by position.", True
        raise
    for position in (1, case.length - 1):
        seen = f"Equal tokens at positions 0 and {position} come out equal."
        cause = "Every position is given the same encoding."
        expect_unlike(subject, inputs, out[:, position], out[:, 0], seen, cause, root=True)
