"""attention.cross: the decoder reads what the encoder finally returns."""

import itertools
from dataclasses import replace

from ..data.case import Case
from ..data.names import says
from ..primitives.dependence import everywhere, influence
from ..primitives.probing import precise, sites_in, trace_of
from ..primitives.sites import Site
from ..primitives.stream import merges
from ..primitives.trace import Node, Trace, record
from ..subject import Subject
from ..subject.modules import inside, type_name
from .draws import noise
from .needs import INNER
from .registry import Need, check

TWO_SEQUENCES = Need("it takes no second sequence", lambda s: s.memory and s.kind != "attention-function")


@check("attention.cross", TWO_SEQUENCES, INNER, structural=True)
def inner_cross(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=True)
    separate = subject.bare and "values" in subject.convention.roles
    if separate and inputs.keys is not None:
        inputs = replace(inputs, values=noise(inputs.keys, case))
    trace = record(subject, inputs) if subject.bare else trace_of(subject, case)
    found = sites_in(subject, trace)
    encoder = [merge.total for merge in merges(trace) if merge.total.sources == {"keys"}]
    for site in found:
        joint = subject.bare and all(node.sources >= {"x", "keys"} for node in (site.keys, site.values))
        if not joint:  # a Perceiver attends over its input and the memory together
            _expect_right_sequences(subject, site, separate)
        if site.cross:
            _expect_final_output(site, encoder)
    if not subject.bare:
        _expect_encoder_run(subject, trace, found)
        _expect_one_per_layer([site for site in found if "x" in site.queries.sources])


def _expect_right_sequences(subject: Subject, site: Site, separate: bool) -> None:
    path = site.softmax.module
    named = subject.bare or says("cross", *path.split("."), type_name(subject.modules.get(path)))
    from_memory = {name: "x" not in getattr(site, name).sources for name in ("queries", "keys", "values")}
    wrong = [name for name, memory in from_memory.items() if memory == (name == "queries")]
    if wrong and (named or len(set(from_memory.values())) > 1):
        names = " and ".join(wrong)
        origin = "the wrong sequence" if "queries" in wrong else "the decoder's own sequence"
        raise site.violation(f"Its {names} come from {origin}.", f"This cross-attention is given {origin} as {names}.")
    if separate and (site.keys.sources, site.values.sources) != ({"keys"}, {"values"}):
        seen = "Its keys and values do not come from the key and value arguments."
        raise site.violation(seen, "The key or value projection is given the wrong argument.")


def _expect_final_output(site: Site, encoder: list[Node]) -> None:
    for name, operand in (("keys", site.keys), ("values", site.values)):
        used = [node.value.shape for node in encoder if node.bit & operand.ancestors]
        stream = [
            node for node in encoder if not used or node.value.shape == used[-1]
        ]  # not a side stream's last steps
        if skipped := [node for node in stream if not node.bit & operand.ancestors and node.index < site.keys.index]:
            what = "the source's embeddings" if len(skipped) == len(encoder) else "an earlier layer's output"
            seen = f"Its {name} bypass {len(skipped)} of the encoder's {len(encoder)} sublayers."
            raise site.violation(seen, f"The decoder is given {what}, not the encoder's final output.")


def _expect_encoder_run(subject: Subject, trace: Trace, found: list[Site]) -> None:
    """An encoder that is never called leaves no sublayer to bypass."""
    encoders = [
        path for path in subject.modules if says("encoder", path) and not says("decoder", path) and "." not in path
    ]
    attending = [
        path for path in subject.modules if says("attention", path.rpartition(".")[2], type_name(subject.modules[path]))
    ]
    held = [
        path for path in attending if any(inside(path, encoder) for encoder in encoders) and not says("cross", path)
    ]
    crossing = next((site for site in found if site.cross), None)
    if (
        crossing
        and held
        and not any(site.queries.sources == {"keys"} for site in found)
        and not any(span.path in held for span in trace.spans)
    ):
        cause = "The decoder is given the source's embeddings, not the encoder's final output."
        raise crossing.violation("The encoder is never run.", cause)


def _expect_one_per_layer(decoding: list[Site]) -> None:
    """A layer with two attentions in a row, and none over the memory. Heads in a loop are not in a row."""
    for _, group in itertools.groupby(decoding, _layer):
        first, *others = group
        second = next((site for site in others if site.queries.ancestors & first.mix.node.bit), None)
        if second and not any(site.cross for site in (first, *others)):
            cause = "Its second attention takes keys and values from the decoder's own sequence."
            raise second.violation("No attention of this layer reads the second sequence.", cause)


@check("attention.cross", TWO_SEQUENCES, most=2)
def reads_memory(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=True)
    influence(subject, inputs, everywhere(inputs, True), "changing all of the second sequence", True).expect_moved(
        everywhere(inputs)
    )


def _layer(site: Site) -> tuple[str, ...]:
    steps = site.softmax.module.split(".")
    return tuple(steps[: next((i + 1 for i, step in enumerate(steps) if step.isdigit()), 0)])
