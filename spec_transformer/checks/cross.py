"""attention.cross: the decoder reads what the encoder finally returns."""

import itertools
from dataclasses import replace

from ..data.case import Case
from ..data.names import says
from ..primitives.dependence import everywhere, influence
from ..primitives.draws import noise
from ..primitives.graph import Node, Trace
from ..primitives.probing import precise, sites_in, trace_of
from ..primitives.sites import Site
from ..primitives.stream import merges
from ..primitives.trace import record
from ..subject import Subject
from ..subject.modules import last_step, type_name
from .needs import VISIBLE_SOFTMAX
from .registry import Need, check

TWO_SEQUENCES = Need(
    lambda subject: subject.memory and subject.kind != "attention-function", "it takes no second sequence"
)
BARE = Need(lambda subject: subject.bare)
AROUND_ATTENTION = Need(lambda subject: not subject.bare)


@check("attention.cross", TWO_SEQUENCES, VISIBLE_SOFTMAX, BARE, structural=True)
def arguments_reach_their_projections(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    inputs = subject.draw(case, cross=True)
    if subject.takes("values"):
        inputs = replace(inputs, values=noise(inputs.tensors()["keys"], case))
    trace = record(subject, inputs)
    for site in sites_in(subject, trace):
        if trace.returned and not site.mix.node.feeds(trace.returned[0]):
            continue  # a two-way attention updates the memory too, in a second result
        if site.keys.sources & site.values.sources >= {"x", "keys"}:
            continue  # a Perceiver attends over its input and the memory together
        _expect_right_sequences(site, meant_as_cross=True)
        if subject.takes("values") and (site.keys.sources, site.values.sources) != ({"keys"}, {"values"}):
            seen = "Its keys and values do not come from the key and value arguments."
            raise site.violation(seen, "The key or value projection is given the wrong argument.")


@check("attention.cross", TWO_SEQUENCES, VISIBLE_SOFTMAX, AROUND_ATTENTION, structural=True)
def every_layer_reads_the_encoder(subject: Subject, case: Case) -> None:
    subject = precise(subject)
    trace = trace_of(subject, case)
    sites = sites_in(subject, trace)
    encoder = [merge.total for merge in merges(trace) if merge.total.sources == {"keys"}]
    for site in sites:
        path = site.softmax.module
        _expect_right_sequences(site, says("cross", *path.split("."), type_name(subject.modules.get(path))))
        if site.cross:
            _expect_final_output(site, encoder)
    _expect_encoder_run(subject, trace, sites)
    _expect_one_per_layer([site for site in sites if "x" in site.queries.sources])


@check("attention.cross", TWO_SEQUENCES, most=2)
def reads_memory(subject: Subject, case: Case) -> None:
    inputs = subject.draw(case, cross=True)
    moved = influence(subject, inputs, everywhere(inputs, True), "changing all of the second sequence", memory=True)
    moved.expect_moved(everywhere(inputs))


def _expect_right_sequences(site: Site, meant_as_cross: bool) -> None:
    """An attention that reads two sequences, or is meant to, takes only its queries from the decoder's."""
    from_memory = {name: "x" not in operand.node.sources for name, operand in site.operands.items()}
    wrong = [name for name, memory in from_memory.items() if memory == (name == "queries")]
    if wrong and (meant_as_cross or len(set(from_memory.values())) > 1):
        names = " and ".join(wrong)
        origin = "the wrong sequence" if "queries" in wrong else "the decoder's own sequence"
        raise site.violation(f"Its {names} come from {origin}.", f"This cross-attention is given {origin} as {names}.")


def _expect_final_output(site: Site, encoder: list[Node]) -> None:
    """`encoder` holds the sums of its residual stream. Those of a side stream have another shape."""
    for name, operand in (("keys", site.keys), ("values", site.values)):
        used = [total for total in encoder if total.feeds(operand)]
        stream = [total for total in encoder if not used or total.shape == used[-1].shape]
        if skipped := [total for total in stream if total not in used and total.index < site.keys.index]:
            what = "the source's embeddings" if len(skipped) == len(encoder) else "an earlier layer's output"
            seen = f"Its {name} bypass {len(skipped)} of the encoder's {len(encoder)} sublayers."
            raise site.violation(seen, f"The decoder is given {what}, not the encoder's final output.")


def _expect_encoder_run(subject: Subject, trace: Trace, sites: list[Site]) -> None:
    """An encoder that is never called leaves no sublayer to bypass."""

    def is_encoder_attention(path: str) -> bool:
        stack = path.partition(".")[0]
        in_encoder = says("encoder", stack) and not says("decoder", stack) and not says("cross", path)
        return in_encoder and says("attention", last_step(path), type_name(subject.modules[path]))

    held = set(filter(is_encoder_attention, subject.modules))
    if subject.memory and subject.memory.tokens:  # by any name: attentions like the decoder's, in a stack that is idle
        classes = {type(subject.modules.get(site.softmax.module)) for site in sites}
        stacks = {site.softmax.module.partition(".")[0] for site in sites}
        alike = [path for path, module in subject.modules.items() if type(module) in classes and "." in path]
        held |= {path for path in alike if path.partition(".")[0] not in stacks}
    ran = any(site.queries.sources == {"keys"} for site in sites) or any(span.path in held for span in trace.spans)
    crossing = next((site for site in sites if site.cross), None)
    if crossing and held and not ran:
        cause = "The decoder is given the source's embeddings, not the encoder's final output."
        raise crossing.violation("The encoder is never run.", cause)


def _expect_one_per_layer(decoding: list[Site]) -> None:
    """No layer has two attentions in a row and none over the memory. Heads in a loop are not in a row."""
    for _, group in itertools.groupby(decoding, _layer):
        first, *others = group
        second = next((site for site in others if first.mix.node.feeds(site.queries)), None)
        if second and not any(site.cross for site in (first, *others)):
            cause = "Its second attention takes keys and values from the decoder's own sequence."
            raise second.violation("No attention of this layer reads the second sequence.", cause)


def _layer(site: Site) -> list[str]:
    """The steps of its path up to the first index into a stack."""
    steps = site.softmax.module.split(".")
    return steps[: next((count for count, step in enumerate(steps, 1) if step.isdigit()), 0)]
