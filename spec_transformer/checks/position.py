"""position: order is signalled, by a table that follows its formula or by a true rotation."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from .. import reference
from ..data.case import Case
from ..data.names import says
from ..primitives.agreement import compare, expect_same, expect_unlike
from ..primitives.formula import expect_formula, holds
from ..primitives.probing import precise, sites_in, sites_of, trace_of
from ..primitives.scores import same_at_every_position, score_matrices
from ..primitives.signals import added_tables, rotates, varies
from ..primitives.tolerance import gap, largest
from ..primitives.violation import Violation
from ..subject import Inputs, Subject
from ..subject.layouts import Found
from ..subject.modules import held, join, type_name, walk, weights
from ..subject.routes import always_causal
from .draws import generator, noise
from .needs import INNER
from .registry import Need, check, require

USUAL_BASES = (1e4, 5e4, 1e5, 5e5, 1e6)
FAR = 1500  # an offset at which angles in 16 bits are lost


def _is(signal: str) -> Callable[[Subject], bool]:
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
SINUSOID = Need("it has no sinusoidal table", lambda subject: _is("sinusoid")(subject) and not weights(subject.obj))
ADDS_TABLE = Need(
    "it has no sinusoidal table",
    lambda s: s.profile.value("input") != "image" and s.kind != "norm" and not SINUSOID.holds(s) and not s.headed,
)
ROTARY = Need("it has no rotary encoding", _is("rotary"))
OWN_ANGLES = Need(
    "its angles are given or stretched",
    lambda s: s.profile.value("tables", "from").startswith("from") and s.profile.value("base") != "free",
)


def _alike_tokens(inputs: Inputs) -> Inputs:
    return inputs.map(lambda t: t[:1, :1].expand_as(t))


@check("position.order-matters", OF_TOKENS, ORDERED, most=1)
def order_matters(subject: Subject, case: Case) -> None:
    """Swapping the first two tokens does more than swap the first two outputs."""
    subject = precise(subject)
    inputs = subject.draw(case)
    out = subject(inputs)
    for memory in [False] + [True] * inputs.cross:
        order = [1, 0, *range(2, inputs.length_of(memory))]
        if len(order) > 2:
            distinct = inputs.map(
                lambda t: torch.cat(
                    [
                        t[:, :1],
                        (subject.memory if memory else subject.stream).other_than(t[:, :1], generator(case)),
                        t[:, 2:],
                    ],
                    1,
                ),
                memory,
            )  # type: ignore[union-attr]  # noqa: B023
            out, swapped = subject(distinct), subject(distinct.map(lambda t: t[:, order], memory))  # noqa: B023
            if not (memory or subject.pooled):
                out, swapped = (out[:, 2:], swapped[:, 2:]) if always_causal(subject) else (out[:, order], swapped)
            side = "source " * memory
            expect_unlike(
                subject,
                inputs,
                swapped,
                out,
                f"Swapping the first two {side}tokens changes nothing else.",
                f"No position signal reaches the {side}tokens. If that is meant, say --declare position=none.",
            )


@check("position.order-matters", HOLDS_TABLE, most=1)
def tables_count(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=not subject.bare)
    out = subject(inputs)
    for tables in _tables(subject).values():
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
    inputs = _alike_tokens(subject.draw(case))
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


def _spellings(width: int, base: float, step: float = 0.0) -> Iterator[Callable[[Tensor], Tensor]]:
    """Positions -> table, for each accepted way to write the formula. `step` mistunes the cosines."""
    for interleaved, sine_first, span in itertools.product((True, False), (True, False), (width / 2, width // 2 - 1)):

        def table(
            positions: Tensor, interleaved: bool = interleaved, sine_first: bool = sine_first, span: float = span
        ) -> Tensor:
            index = torch.arange((width + 1) // 2 if interleaved else width // 2).to(positions)
            sines, cosines = (positions[:, None] * base ** (-(index + shift) / max(span, 1)) for shift in (0, step))
            pair = [sines.sin(), cosines.cos()][:: 1 if sine_first else -1]
            rows = torch.stack(pair, -1).flatten(1) if interleaved else torch.cat([*pair, torch.zeros_like(sines)], -1)
            return rows[:, :width]

        yield table


def _nearest(table: Tensor, base: float, step: float = 0.0) -> Callable[[torch.dtype], Tensor]:
    positions = torch.arange(len(table), dtype=torch.float64, device=table.device)
    starts = torch.arange(1024).to(positions)
    fits = []
    for spelling in _spellings(table.size(1), base, step):
        offset = (
            int(gap(spelling(starts), table[0]).nan_to_num(0, 1e9).sum(-1).argmin())
            if gap(spelling(starts[:1]), table[0]).max() > 1e-2 and gap(table[0], table[0].round()).max() > 1e-2
            else 0
        )
        fits.append((gap(spelling(positions + offset), table).mean().item(), spelling, offset))
        if fits[-1][0] < 1e-4:
            break
    _, best, offset = min(fits, key=lambda fit: fit[0])
    return lambda dtype: best((positions + offset).to(torch.promote_types(dtype, torch.float32))).to(dtype)


def _expect_sinusoids(subject: Subject, table: Tensor) -> None:
    base = subject.profile.value("base", 1e4)
    require(base != "free", "its wavelengths are declared free")
    size = len(table) if table.dtype.itemsize >= 4 else 0
    dtype = table.dtype if table.dtype.itemsize < 8 else torch.float32  # tables are made in float32 and then cast
    try:
        expect_formula(
            table[None],
            lambda to: _nearest(table, base)(to)[None],
            "in the table, {place} differs from the formula",
            dtype,
            magnitude=size,
        )
    except Violation as violation:
        guesses = {
            f"The exponent is doubled: wavelengths grow as with base {base**2:g}, not {base:g}.": (base**2, 0.0),
            f"The exponent is halved: wavelengths grow as with base {base**0.5:g}, not {base:g}.": (base**0.5, 0.0),
            "All features have the same frequency: the exponent is 0, as after an integer division.": (1.0, 0.0),
            "Each cosine has its own frequency; it must share that of its sine.": (base, 0.5),
            "The exponent is doubled, and each cosine has its own frequency.": (base**2, 0.5),
            "The exponent has the wrong sign: frequencies rise from 1, where they must fall.": (1 / base, 0.0),
            **{
                f"The base is {other:g}, not {base:g}. If that is meant, say --declare base={other:g}.": (other, 0.0)
                for other in (1e3, *USUAL_BASES)
            },
        }
        fitting = (
            cause
            for cause, guess in guesses.items()
            if gap(_nearest(table, *guess)(torch.float64), table).median() < 1e-3
            and gap(_nearest(table, *guess)(torch.float64), table).mean() < 1e-2
        )
        twins = gap(table[:, 0:-1:2], table[:, 1::2]).max() == 0
        violation.cause = (
            "Even and odd features hold the same wave; one must be the cosine." if twins else next(fitting, "")
        )
        raise


@check("position.sinusoid", SINUSOID)
def sinusoid(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case)
    zeros = inputs if subject.stream.tokens else inputs.map(torch.zeros_like)
    table = subject(zeros)
    _expect_sinusoids(subject, table[0])
    expect_same(subject, zeros, table, table[:1].expand_as(table), "in the table, {place} differs from sample 0's")
    stop = subject.lengths.nearest(case.split)
    expect_same(
        subject, zeros, subject(zeros.span(0, stop)), table[:, :stop], f"at length {stop}, {{place}} of the table moved"
    )


@check("position.sinusoid", ADDS_TABLE, structural=True)
def added_sinusoid(subject: Subject, case: Case) -> None:
    trace, probe = trace_of(subject, case), subject.probe
    waves = [
        (total, table)
        for total, table in added_tables(trace, sites_in(subject, trace), (probe.length, probe.memory))
        if not table.learned and 0.9 < largest(table.value) < 1.001
    ]
    require(waves, "it has no sinusoidal table")
    for total, table in waves:
        found = [Found.within(tuple(table.value.shape), probe.batch, length) for length in (probe.length, probe.memory)]
        try:
            _expect_sinusoids(subject, next(f for f in found if f).read(table.value, probe.batch)[0])
        except Violation as violation:
            violation.part, violation.spreads = table.module or total.module, False
            raise


@check("position.sinusoid", ROTARY, OWN_ANGLES, most=2)
def rotary_angles(subject: Subject, case: Case) -> None:
    """Sorting the features of a rotated vector of ones makes the comparison blind to their pairing."""
    require(case.length > 1, "position 0 is not turned")
    out = subject(subject.draw(case).map(torch.ones_like))[:1, :, 0]
    turned = max(2, 2 * (int((out[0] != 1).any(0).sum()) + 1 >> 1))
    bases = [subject.profile.value("base")] if "base" in subject.profile else USUAL_BASES

    def formula(base: float, width: int) -> Callable[[torch.dtype], Tensor]:
        ones = torch.ones_like(out, dtype=torch.float64)
        whole = torch.cat(
            [
                reference.rotate(ones[..., :width], torch.arange(case.length, device=out.device), base),
                ones[..., width:],
            ],
            -1,
        )
        return lambda dtype: whole.sort().values.to(dtype)

    size, dtype = case.length * (out.dtype.itemsize >= 4), out.dtype if out.dtype.itemsize < 8 else torch.float32
    widths = dict.fromkeys((out.size(-1), turned))
    if not any(
        holds(out.sort().values, formula(base, width), dtype, magnitude=size) for base in bases for width in widths
    ):
        try:
            expect_formula(
                out.sort().values,
                formula(bases[0], out.size(-1)),
                f"the rotation at {{place}} differs from that with base {bases[0]:g}",
                dtype,
                magnitude=size,
            )
        except Violation as violation:
            guesses = {"doubled": bases[0] ** 2, "halved": bases[0] ** 0.5}
            how = next(
                (
                    how
                    for how, base in guesses.items()
                    if holds(out.sort().values, formula(base, out.size(-1)), dtype, magnitude=size)
                ),
                None,
            )
            violation.cause = f"The frequencies' exponent is {how}." if how else ""
            violation.seen += " If its frequencies are stretched on purpose, say --declare base=free." * (not how)
            raise


def _expect_by_distance(scores: Tensor, reach: float, dtype: torch.dtype) -> None:
    """`scores` is (rows, queries, keys), and `reach` the size of the angles whose rounding they carry."""
    what = "moving a query and a key one position on changed their score"
    narrow = torch.finfo(dtype if dtype.itemsize < 8 else torch.float32).eps
    compare(
        scores[:, 1:, 1:].flatten(),
        scores[:, :-1, :-1].flatten(),
        what,
        dtype,
        lambda: largest(scores) * max(narrow, torch.finfo(torch.float32).eps * reach),
    )


@check("position.relative", ROTARY)
def relative(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no distance")
    far = case.option % 3 == 2 and subject.cache is not None and subject.lengths.most > FAR + case.length
    inputs = replace(_alike_tokens(subject.draw(replace(case, batch=subject.fixed.get("batch", 1)))), offset=FAR * far)
    out = subject(inputs)[0].double()  # (T, H, D)
    lengths = out.norm(dim=-1)[None]
    if not subject.facts.get("stretched"):
        try:
            expect_formula(
                lengths,
                lambda dtype: inputs.x[:1].double().norm(dim=-1).repeat(1, 1, out.size(1) // inputs.x.size(2)),
                "the length of the vector at {place} changed",
                subject.dtype if subject.dtype.itemsize < 8 else torch.float32,
            )
        except Violation as violation:
            violation.cause = _why_no_rotation(subject, case)
            raise
    _expect_by_distance(
        torch.einsum("qhd,kgd->hgqk", out, out).flatten(0, 1), inputs.offset + case.length, subject.dtype
    )


def _why_no_rotation(subject: Subject, case: Case) -> str:
    """Read the map at position 1 as a matrix: each pair of features must hold [[cos, -sin], [sin, cos]]."""
    inputs = subject.draw(replace(case, length=max(2, subject.lengths.least)))
    units = torch.eye(inputs.x.size(-1)).to(inputs.x)
    matrix = torch.stack([subject(inputs.map(lambda t: unit.expand_as(t)))[0, 1, 0] for unit in units]).double()  # noqa: B023
    partner = (matrix - matrix.diagonal().diag()).abs().argmax(-1)
    forth, back = matrix.gather(1, partner[:, None])[:, 0], matrix.T.gather(1, partner[:, None])[:, 0]
    if gap(forth.abs(), back.abs()).max() > 1e-2:
        return "The two features of a pair get different angles: the angles are laid out for one pairing, and the features for the other."
    return (
        "A minus sign is missing: both features of a pair get +sin, which is no rotation."
        if (forth * back).max() > 1e-2
        else ""
    )


@check("position.relative", Need("it has no rotary encoding", _is("bias")))
def bias_by_distance(subject: Subject, case: Case) -> None:
    require(case.length > 1, "one position has no distance")
    _expect_by_distance(subject(subject.draw(case))[0].transpose(0, 1), 0, subject.dtype)


@check(
    "position.relative",
    INNER,
    Need(
        "it has no rotary encoding",
        lambda s: s.profile.value("position") == "rotary" and s.profile.value("input") != "image",
    ),
    structural=True,
)
def inner_relative(subject: Subject, case: Case) -> None:
    """Every token is given the same query and key. Their scores must then depend on distance, and on distance alone."""
    turning = [
        site
        for site in sites_of(precise(subject), case)
        if not site.cross and (rotates(site, site.queries) or rotates(site, site.keys))
    ]
    if not turning and subject.profile.stated("position"):
        raise Violation("Neither queries nor keys are rotated.", part="")
    require(turning, "it has no rotary encoding")
    for site in turning:
        same = same_at_every_position(site, generator(case))
        scores = score_matrices(site, same)[..., : case.length]
        if scores.size(1) != scores.size(2):
            continue
        still = [name for name, node in (("queries", site.queries), ("keys", site.keys)) if not rotates(site, node)]
        if not any(varies(matrix) for matrix in (scores / largest(scores)).round(decimals=4)):
            raise site.violation(
                "Equal tokens get the same score at every distance.",
                "The rotation does not change with position: it runs along another axis, or is given one position for all.",
                at=site.scores.node,
            )
        try:
            _expect_by_distance(scores, case.length, scores.dtype)
        except Violation as violation:
            cause = f"The {still[0]} are not rotated." if still else _uneven(site, same)
            raise site.violation(violation.seen, cause, at=site.scores.node) from None


def _uneven(site, same) -> str:  # type: ignore[no-untyped-def]
    lengths = site.trace.replay(site.queries, same).norm(dim=site.scores.summed(site.query_side), keepdim=True)
    axis = site.scores.own(site.query_side)
    if gap(lengths, lengths.narrow(axis, 0, 1)).max() > 1e-3 * largest(lengths):
        return "The map is no rotation, since it changes a query's length: a sign is wrong, or angles and features are paired differently."
    return "Queries and keys are each rotated, but not by the same angles."
