"""position.order-matters: order is signalled, and every table that is held counts."""

from collections.abc import Callable

import torch

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same, expect_unlike
from ..primitives.dependence import positions
from ..primitives.probing import precise
from ..primitives.tolerance import gap
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.modules import held, join, type_name, walk
from ..subject.routes import always_causal
from .draws import noise
from .parameters import declared_unused
from .registry import Need, check, require


def encodes(signal: str) -> Callable[[Subject], bool]:
    return lambda subject: subject.kind == "position" and subject.profile.value("position") == signal


def _tables(subject: Subject) -> dict[str, list[tuple[str, str]]]:
    """The position tensors that it holds, as (module, name), grouped so that a table and its caches count as one."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for path, module in walk(subject.pristine).items():
        steps = [step for step in path.split(".") if not step.isdigit()]
        owned = (
            says("table", *steps[-1:], type_name(module))
            and not module._modules
            and not says("attention", type_name(module))
        )
        for name, tensor in held(module).items():
            numbers = (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() > 1
            if (
                numbers
                and (owned or says("table", name))
                and not isinstance(module, torch.nn.Linear | torch.nn.LayerNorm)
            ):
                groups.setdefault(".".join(steps), []).append((path, name))
    return groups


ENCODING = Need("it is no position encoding", lambda subject: subject.kind == "position")
OF_TOKENS = Need("it is no model of tokens", lambda s: s.kind == "model" and s.profile.value("input") != "features")
ORDERED = Need(
    "it is declared to have no position signal",
    lambda s: not (s.profile.stated("position") and s.profile.value("position") == "none" and not always_causal(s)),
)
HOLDS_TABLE = Need("it holds no position table", lambda subject: subject.kind != "position" and _tables(subject))


def alike_tokens(inputs: Inputs) -> Inputs:
    return inputs.map(lambda t: t[:1, :1].expand_as(t))


@check("position.order-matters", OF_TOKENS, ORDERED, most=1)
def order_matters(subject: Subject, case: Case) -> None:
    """Swapping two different first tokens does more than swap the first two outputs."""
    subject = precise(subject)
    drawn = subject.draw(case)
    sides = [
        memory
        for memory in [False] + [True] * bool(subject.memory and subject.memory.tokens and drawn.cross)
        if drawn.length_of(memory) > 2
    ]
    require(sides, "two tokens leave no third to tell their order")
    for memory in sides:
        order = [1, 0, *range(2, drawn.length_of(memory))]
        inputs = subject.redraw(drawn.reordered([0, 0, *order[2:]], memory), positions(drawn, memory) == 1, memory)
        out, swapped = subject(inputs), subject(inputs.reordered(order, memory))
        if not (memory or subject.pooled):
            out, swapped = (out[:, 2:], swapped[:, 2:]) if always_causal(subject) else (out[:, order], swapped)
        tokens = "source tokens" if memory else "tokens"
        cause = f"No position signal reaches the {tokens}. If that is meant, say --declare position=none."
        expect_unlike(subject, inputs, swapped, out, f"Swapping the first two {tokens} changes nothing else.", cause)


@check("position.order-matters", HOLDS_TABLE, most=1)
def tables_count(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=not subject.bare)
    out = subject(inputs)
    for tables in _tables(subject).values():
        if declared_unused(subject, join(*tables[0])):
            continue
        changed = subject.fresh()
        for path, name in tables:
            module = changed.modules[path]
            tensor = held(module)[name]
            other = tensor.detach() * (1 + noise(tensor.real, case) / 2) + noise(tensor.real, case, 2) / 2
            setattr(module, name, torch.nn.Parameter(other) if isinstance(tensor, torch.nn.Parameter) else other)
        name = join(*tables[0])
        expect_unlike(
            subject,
            inputs,
            changed(inputs),
            out,
            f"Changing `{name}` changes no output.",
            f"The position table `{name}` is held and never used.",
        )


@check("position.order-matters", OF_TOKENS, HOLDS_TABLE, most=1)
def added_table_tells_positions_apart(subject: Subject, case: Case) -> None:
    """A causal mask alone gives away the order, and would hide a table that adds the same to every position."""
    subject = precise(subject)
    inputs = subject.draw(case)
    shapes = [
        (held(walk(subject.pristine)[path])[name].shape, join(path, name))
        for group in _tables(subject).values()
        for path, name in group
    ]
    embeddings = {m.embedding_dim for m in subject.modules.values() if isinstance(m, torch.nn.Embedding)}
    absolute = any(
        len(shape) > 1 and shape[-1] in embeddings and not says("bias", name) and not says("rotary", name)
        for shape, name in shapes
    )
    require(
        absolute and not subject.pooled and subject.profile.value("position") not in ("rotary", "bias"),
        "it adds no table",
    )
    out = subject(inputs.map(lambda t: t[:, :1].expand_as(t), memory=False))
    seen = "A run of one repeated token gives the same output at every position."
    expect_unlike(
        subject,
        inputs,
        out,
        out[:, :1].expand_as(out),
        seen,
        "The table is not added to these tokens, or not indexed by their position.",
    )


@check("position.order-matters", ENCODING)
def positions_differ_and_samples_do_not(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    require(case.length > 1, "one position has no order")
    inputs = alike_tokens(subject.draw(case))
    out = subject(inputs)
    try:
        expect_same(subject, inputs, out, out[:1].expand_as(out), "on equal samples, {place} differs from sample 0")
    except Violation as violation:
        if gap(out, out[:, :1]).max() == 0:
            violation.cause = "The table is indexed by the batch axis, not by position."
            violation.root = True
        raise
    for position in (1, case.length - 1):
        seen = f"Equal tokens at positions 0 and {position} come out equal."
        expect_unlike(
            subject, inputs, out[:, position], out[:, 0], seen, "Every position is given the same encoding.", root=True
        )
