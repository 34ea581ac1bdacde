"""attention: the scale, the formula, the heads, and who reads whom."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import expect_same, worst
from ..primitives.dependence import Influence, everywhere, influence, positions
from ..primitives.formula import expect_formula
from ..primitives.probing import precise, sites_in, sites_of, trace_of
from ..primitives.recover import recovered_weights
from ..primitives.scores import measure_scale, with_scores
from ..primitives.sites import Site
from ..primitives.stream import merges
from ..primitives.tolerance import MULTIPLE, gap, largest
from ..primitives.trace import Node, record
from ..primitives.violation import Violation
from ..subject import Inputs, Refused, Subject
from ..subject.layouts import Found
from ..subject.modules import type_name
from ..subject.routes import always_causal, must_read
from .draws import generator, holes, noise
from .needs import ATTENDS, FUNCTION, INNER, PLAIN_FUNCTION, SEQUENCE
from .oracle import expected_scale, oracle
from .registry import Need, check, require

SCALED = Need("its scale is learned or free", lambda subject: subject.profile.value("scale") != "free")
UNORDERED = Need(
    "it has a position signal, or an order of its own",
    lambda s: (
        s.profile.value("position") == "none" and s.profile.value("pattern", "full") == "full" and not s.stream.tokens
    ),
)
TWO_SEQUENCES = Need("it takes no second sequence", lambda s: s.memory and s.kind != "attention-function")


def wrong_scale(subject: Subject, case: Case, factor: float, head_width: int, error: float) -> tuple[str, str]:
    """What was seen, and the cause."""
    sizes = {"the head width": head_width, "the model's width": subject.facts.get("width") or subject.stream.width}
    sizes |= {
        "the number of heads": case.heads if subject.headed else subject.facts.get("heads"),
        "the length": case.length,
    }
    spellings = {"1/sqrt({})": -0.5, "1/{}": -1, "sqrt({})": 0.5, "{}": 1, "1/{}^(1/4)": -0.25, "1/{}^2": -2}
    known = {
        spelling.format(size) + f", from {meaning}" * (size != head_width): size**power
        for spelling, power in spellings.items()
        for meaning, size in sizes.items()
        if size
    }
    fits = [text for text, value in known.items() if abs(value - factor) <= max(MULTIPLE * error, 1e-3 * value)]
    how = "not scaled" if math.isclose(factor, 1, rel_tol=1e-3) else f"scaled by {fits[0] if fits else f'{factor:.4g}'}"
    declaration = "1/d" if math.isclose(factor, 1 / head_width, rel_tol=1e-3) else f"{factor:.4g}"
    return (
        f"Scores are {factor:.4g} times q.k, and should be {expected_scale(subject, head_width):.4g} times.",
        f"Scores are {how}; the head width is {head_width}. If that is meant, say --declare scale={declaration}.",
    )


@check("attention.scale", PLAIN_FUNCTION, SCALED)
def scale(subject: Subject, case: Case) -> None:
    """The factor that best explains the weights is the expected one."""
    require(case.length > 1, "one key has weight 1 at any scale")
    inputs = subject.draw(case)
    expected = oracle(subject, inputs)
    if expected.agrees(subject, subject(inputs)):
        return
    gentle = replace(inputs, x=inputs.x / case.width)
    q, k, _ = oracle(subject, gentle).operands(torch.float64)
    logs = recovered_weights(subject, gentle).double().log() - (0 if expected.bias is None else expected.bias)
    usable = (expected.allowed & logs.isfinite()).double()
    dots, logs = (
        (t - (t * usable).sum(-1, True) / usable.sum(-1, True).clamp(min=1)) * usable
        for t in (q @ k.mT, logs.nan_to_num(0, 0, 0))
    )
    factor = ((dots * logs).sum() / dots.square().sum()).item()
    error = ((logs - factor * dots).norm() / dots.norm()).item()
    require(
        error < abs(factor) / 4 and abs(factor - expected.scale) > MULTIPLE * error + 1e-3 * abs(factor),
        "its weights are no softmax of q.k",
    )
    raise Violation(*wrong_scale(subject, case, factor, case.width, error), part="")


@check("attention.scale", INNER, SCALED, structural=True)
def inner_scale(subject: Subject, case: Case) -> None:
    measured = [(site, found) for site in sites_of(subject, case) if (found := measure_scale(site))]
    require(measured, "its scale is learned, or its scores are cosines")
    for site, found in measured:
        wanted = expected_scale(subject, site.head_width)
        typed = 1e-3 * wanted if isinstance(subject.profile.value("scale"), float) else 0.0  # a declaration's digits
        if abs(found.factor - wanted) > MULTIPLE * found.error + typed:
            raise site.violation(
                *wrong_scale(subject, case, found.factor, site.head_width, found.error), at=site.scores.node
            )


def _options(subject: Subject, case: Case, cross: bool) -> Iterator[tuple[str, Callable[[Inputs], Inputs]]]:
    roles = subject.convention.roles
    for port in (port for port in subject.ports if port.memory == cross):

        def masked(inputs: Inputs, port=port) -> Inputs:  # type: ignore[no-untyped-def]
            allowed = holes(subject, inputs, case, port)[:, None].expand(-1, inputs.length, -1)
            if port.per_query:
                scattered = torch.rand(allowed.shape, generator=generator(case, 2)) > 0.3
                scattered |= torch.eye(*allowed.shape[1:], dtype=torch.bool)
                allowed = allowed & (scattered if port.per_sample else scattered[:1])
            return inputs.masked(port, allowed)

        yield f"`{port.name}`", masked
    if "causal" in roles and (not cross or case.length <= case.memory):
        yield "the causal flag", lambda inputs: replace(inputs, causal=True)
    if "weights" in roles:
        yield "weights returned", lambda inputs: replace(inputs, weights=True)
    if "scale" in roles:
        yield "scale=0.37", lambda inputs: replace(inputs, scale=0.37)
    if subject.profile.value("grouped") and case.heads in (4, 6):
        yield (
            "two key heads",
            lambda inputs: replace(inputs, keys=inputs.keys[:, :, :2], values=inputs.values[:, :, :2]),
        )  # type: ignore[index]
    if "D)" not in subject.convention.layout.axes and case.width > 4:
        yield "narrower values", lambda inputs: replace(inputs, values=inputs.values[..., :-3])  # type: ignore[index]


@check("attention.matches-reference", PLAIN_FUNCTION)
def matches_reference(subject: Subject, case: Case) -> None:
    """With no option, with each, and with each pair. A combination that the target refuses is a limit."""
    cross = bool(case.memory) and not (always_causal(subject) and case.length > case.memory)
    cross = cross and subject.profile.value("pattern", "full") == "full"
    plain, options = subject.draw(case, cross), list(_options(subject, case, cross))
    for chosen in itertools.chain.from_iterable(itertools.combinations(options, size) for size in range(3)):
        inputs = plain
        for _, apply in chosen:
            inputs = apply(inputs)
        with suppress(*[Refused] * bool(chosen)):
            out, usual = subject(inputs), oracle(subject, inputs)
            readings = [usual, oracle(subject, inputs, bottom_right=True)] if cross else [usual]
            if inputs.scale:  # as a factor, as a divisor, or on top of the usual factor
                factors = (inputs.scale, 1 / inputs.scale, inputs.scale * usual.scale, usual.scale / inputs.scale)
                readings = [replace(reading, scale=factor) for factor in factors for reading in readings]
            if not any(reading.agrees(subject, out) for reading in readings):
                try:
                    readings[0].expect(
                        subject, out, f"with {' and '.join(name for name, _ in chosen)}, " * bool(chosen)
                    )
                except Violation as violation:
                    violation.context = readings[0]
                    raise


@check("attention.matches-reference", INNER, structural=True)
def inner_matches_reference(subject: Subject, case: Case) -> None:
    """At each site, the weights are the softmax of a multiple of q.k plus terms that do not depend on it."""
    straight = [
        site
        for site in sites_of(subject, case)
        if not (site.deferred or site.reordered or site.sink or site.reweighted)
        and site.weights.value.numel() == site.scores.node.value.numel()
        and not any(node.name in ("tanh", "topk") for node in site.path)
    ]
    require(straight, "its scores go through a soft cap, a sink or tiles, which the reference does not follow")
    for site in straight:
        shape, raw = site.weights.value.shape, site.scores.node.value
        flat, unit = (
            site.trace.replay(site.logits, {site.scores.node: torch.full_like(raw, c)}).reshape(shape)
            for c in (0.0, 1.0)
        )
        slope = (unit - flat).where(flat.abs() < 1e3, 0.0)

        def formula(dtype: torch.dtype) -> torch.Tensor:
            return ((flat.to(dtype) + slope.to(dtype) * raw.reshape(shape).to(dtype)) * site.log_base).softmax(
                site.key_axis
            )  # noqa: B023

        rows = (flat > -1e3).any(site.key_axis, keepdim=True) & (
            with_scores(site, raw * 0).sum(site.key_axis, keepdim=True) > 0
        )
        try:
            size = (1 + largest(flat.where(flat.abs() < 1e3, 0.0))) * (1 + largest(raw))
            expect_formula(
                site.weights.value, formula, "a weight differs from the softmax of the scores", raw.dtype, rows, size
            )
        except Violation as violation:
            steps = [
                node.name for node in site.path if node.name in ("softmax", "relu", "abs", "exp", "sigmoid", "clamp")
            ]
            raise site.violation(
                violation.seen, f"The scores go through {', then '.join(steps)}." * (len(steps) > 1)
            ) from None


@check("attention.permutation", ATTENDS, SEQUENCE, UNORDERED)
def permutation(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=bool(case.memory))
    ordered = always_causal(subject) or subject.lengths.least == subject.lengths.most
    require(not ordered or (inputs.cross and not subject.bare), "it is causal")
    out = subject(inputs)
    for memory in [True] * inputs.cross + [False] * (not ordered):
        order = torch.randperm(inputs.length_of(memory), generator=generator(case)).roll(1)
        shuffled = subject(inputs.map(lambda t: t[:, order], memory))  # noqa: B023
        what = f"shuffling the {'keys and values' if memory else 'tokens'} changed {{place}}"
        expect_same(subject, inputs, shuffled, out if memory else out[:, order], what)
    influence(
        subject, inputs, everywhere(inputs, inputs.cross), "changing every token", inputs.cross, out
    ).expect_moved(everywhere(inputs))


@check("attention.heads", FUNCTION)
def heads(subject: Subject, case: Case) -> None:
    require(case.heads > 1, "it takes one head at a time")
    inputs = subject.draw(case)
    groups = 2 if subject.profile.value("grouped") and case.heads > 2 else case.heads
    inputs = replace(inputs, keys=inputs.keys[:, :, :groups], values=inputs.values[:, :, :groups])  # type: ignore[index]
    for name, count in (("x", case.heads), ("keys", groups), ("values", groups)):

        def changed(seed: int, name: str = name) -> Inputs:
            tensor = getattr(inputs, name).clone()
            tensor[:, :, 0] = noise(tensor[:, :, 0], case, 3 + seed)
            return replace(inputs, **{name: tensor})

        own = (torch.arange(case.heads) < case.heads // count).expand(case.batch, case.length, -1)
        moved = Influence(subject, inputs, changed, f"changing the first head's {'queries' if name == 'x' else name}")
        try:
            moved.expect_still(~own)
        except Violation as violation:
            readers = gap(moved.before, moved.after).amax((0, 1, 3)).nonzero().flatten().tolist()
            if count < case.heads and readers == list(range(0, case.heads, count)):
                violation.cause = f"Key and value heads are cycled, not repeated: heads {readers} read the first, and {list(range(case.heads // count))} should."
            raise
        if name == "values":
            moved.expect_moved(own)


def _spread_over(site: Site, start: Node, axis: int, end: Node, end_axis: int, case: Case) -> list[int]:
    """The indices along `end_axis` that move when index 1 of `start` does."""
    changed = start.value.clone()
    changed.select(axis, 1).add_(1 + noise(changed.select(axis, 1), case).abs())
    moved = gap(site.trace.replay(end, {start: changed}), site.trace.replay(end, {start: start.value})).nan_to_num(0, 0)
    return moved.movedim(end_axis, 0).flatten(1).amax(1).nonzero().flatten().tolist()


@check("attention.heads", INNER, structural=True)
def inner_heads(subject: Subject, case: Case) -> None:
    """A token keeps its place from its projection to the products, and from there to the next projection."""
    probe, tested = subject.probe, 0
    for site in sites_of(subject, case):
        scores, mix = site.scores, site.mix
        operands = {
            "queries": (site.queries, scores.own(site.query_side)),
            "keys": (site.keys, scores.own(1 - site.query_side)),
            "values": (site.values, mix.summed(mix.side(site.values))),
        }
        for name, (operand, axis) in operands.items():
            length = operand.value.size(axis)
            for start in site.origin(operand) if length in (probe.length, probe.memory) else []:
                if (found := Found.within(tuple(start.value.shape), probe.batch, length)) and not found.merged:
                    tested += 1
                    if (landed := _spread_over(site, start, found.time, operand, axis, case)) not in ([1], []):
                        cause = f"The {name} are split into heads by a reshape with no transpose, which deals one token's features to several positions."
                        raise site.violation(f"Token 1 of the {name} lands on positions {landed}.", cause, at=operand)
        axis = mix.in_result(mix.side(site.weights))
        found = Found.within(tuple(site.context.value.shape), probe.batch, mix.node.value.size(axis))
        if found and not found.merged and mix.node.value.size(axis) in (probe.length, probe.memory):
            if (landed := _spread_over(site, mix.node, axis, site.context, found.time, case)) not in ([1], []):
                cause = "The heads are merged by a reshape with no transpose back, which deals one query's result to other positions or samples."
                raise site.violation(f"The result of query 1 lands on positions {landed}.", cause, at=site.context)
        _expect_same_groups(site)
    require(tested, "its tokens are regrouped into blocks before attention")


def _expect_same_groups(site: Site) -> None:
    if site.keys.value.ndim == site.values.value.ndim == 4 and site.keys.value.size(1) == site.values.value.size(1):
        keys, values = (
            [torch.equal(t.value[:, 0], head) for head in t.value.unbind(1)] for t in (site.keys, site.values)
        )
        if keys != values and sum(keys) == sum(values) > 1:
            sharing = [[head for head, same in enumerate(each) if same] for each in (keys, values)]
            cause = "Key heads and value heads are expanded in different orders: one is repeated and the other cycled."
            raise site.violation(
                f"Heads {sharing[0]} share their keys, and heads {sharing[1]} their values.", cause, at=site.values
            )


@check("attention.reaches-all", PLAIN_FUNCTION)
def every_key_has_weight(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    weights = recovered_weights(subject, replace(inputs, x=inputs.x / case.width))
    unread = must_read(subject, case.length, always_causal(subject)) & ~(weights > 0).any(1).cpu()
    if unread.any():
        _, query, key = worst(unread.int())
        raise Violation(f"Query {query} gives key {key} of {case.length} no weight.", part="", context=unread[0])


@check("attention.reaches-all", ATTENDS)
def reaches_all(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=bool(case.memory) and not always_causal(subject))
    before = subject(inputs)
    for memory in [True] * inputs.cross + [False] * (not (inputs.cross and subject.bare)):
        keys = inputs.length_of(memory)
        for key in {0, keys - 1}:
            rows = (
                everywhere(inputs)
                if memory
                else must_read(subject, keys, always_causal(subject))[:, key].expand(case.batch, -1)
            )
            if not (memory and subject.profile.value("pattern", "full") != "full"):
                what = f"changing {'memory position' if memory else 'token'} {key}"
                influence(subject, inputs, positions(inputs, memory) == key, what, memory, before).expect_moved(rows)


@check("attention.cross", TWO_SEQUENCES, INNER, structural=True)
def inner_cross(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=True)
    separate = "values" in subject.convention.roles and subject.bare
    trace = (
        record(subject, replace(inputs, values=noise(inputs.keys, case)) if separate else inputs)
        if subject.bare
        else trace_of(subject, case)
    )  # type: ignore[arg-type]
    found = sites_in(subject, trace)
    encoder = [merge.total for merge in merges(trace) if merge.total.sources == {"keys"}]
    for site in found:
        module = site.softmax.module
        named = subject.bare or says("cross", *module.split("."), type_name(subject.modules.get(module)))
        roles = {"queries": site.queries, "keys": site.keys, "values": site.values}
        from_memory = {name: "x" not in node.sources for name, node in roles.items()}
        if all(from_memory.values()) and not subject.bare and not named:
            continue
        joint = subject.bare and all(node.sources >= {"x", "keys"} for node in (site.keys, site.values))
        if (named or any(from_memory.values())) and not joint and list(from_memory.values()) != [False, True, True]:
            wrong = [name for name, ok in zip(roles, (False, True, True), strict=True) if from_memory[name] != ok]
            origin = (
                "the second sequence"
                if wrong == ["queries"]
                else "the wrong sequence"
                if "queries" in wrong
                else "the decoder's own sequence"
            )
            raise site.violation(
                f"Its {' and '.join(wrong)} come from {origin}.",
                f"This cross-attention takes its {' and '.join(wrong)} from {origin}.",
            )
        if separate and not joint and (site.keys.sources, site.values.sources) != ({"keys"}, {"values"}):
            raise site.violation(
                "Its keys and values do not come from the key and value arguments.",
                "The key or value projection is given the wrong argument.",
            )
        for name in ("keys", "values") if site.cross else ():
            if skipped := [
                node for node in encoder if not node.bit & roles[name].ancestors and node.index < site.keys.index
            ]:
                what = "the source's embeddings" if len(skipped) == len(encoder) else "an earlier layer's output"
                raise site.violation(
                    f"Its {name} bypass {len(skipped)} of the encoder's {len(encoder)} sublayers.",
                    f"The decoder is given {what}, not the encoder's final output.",
                )
    per_layer = [
        [site.cross for site in group]
        for _, group in itertools.groupby((s for s in found if "x" in s.queries.sources), _layer)
    ]
    if (
        not subject.bare
        and any(len(layer) > 1 and not any(layer) for layer in per_layer)
        and not any(all(l) for l in per_layer)
    ):
        site = [site for site in found if "x" in site.queries.sources][1]
        if (
            len({s.softmax.module for s in found if _layer(s) == _layer(site)}) > 1
            and "heads" not in site.softmax.module
        ):
            raise site.violation(
                "No attention of this layer reads the second sequence.",
                "Its second attention takes keys and values from the decoder's own sequence.",
            )


@check("attention.cross", TWO_SEQUENCES, most=2)
def reads_memory(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=True)
    influence(subject, inputs, everywhere(inputs, True), "changing all of the second sequence", True).expect_moved(
        everywhere(inputs)
    )


def _layer(site: Site) -> tuple[str, ...]:
    steps = site.softmax.module.split(".")
    return tuple(steps[: next((i + 1 for i, step in enumerate(steps) if step.isdigit()), 0)])
