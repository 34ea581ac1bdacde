"""Where position enters a recorded call."""

import torch
from torch import Tensor

from .graph import Node, Trace, Values, bits
from .norms import Norm, norms_in
from .scores import visible
from .sites import Site


def position_signal(trace: Trace, sites: list[Site], length: int) -> str:
    """Read from the operations, so that the checks on behaviour do not decide whether they apply."""
    terms = [term for site in sites for term in site.terms]
    if any(rotates(term, operand) for term in terms for operand in (term.queries, term.keys)):
        return "rotary"
    if tables := added_tables(trace, sites, (length, length + 1, length + 2)):  # with up to two tokens put in front
        return "learned" if tables[0][1].learned else "sinusoid"
    if any(map(_adds_bias, sites)):
        return "bias"
    return "other" if any(_tells_order(node, length) for node in trace.nodes if node.sources) else "none"


def varies(x: Tensor) -> bool:
    return x.numel() > 1 and bool((x != x.flatten()[0]).any())


def rotates(site: Site, operand: Node) -> bool:
    """Whether queries or keys are multiplied by a table of sines on their way to the scores, or to their QK-norm."""
    return bool(rotary_tables(site, operand) or norms_after_rotation(site, operand))


def rotary_tables(site: Site, operand: Node) -> list[Node]:
    """The tables of sines by which the operand is multiplied since its projection or norm."""
    factors = [table for node in site.steps_to(operand) if node.does("multiplication") for table in node.constants]
    return [table for table in factors if _is_wave(site.trace, table)]


def norms_after_rotation(site: Site, *operands: Node) -> list[Norm]:
    """The QK-norms that are given rotated queries or keys."""
    origins = site.origin(*operands)
    return [norm for norm in norms_in(site.trace) if norm.end in origins and rotary_tables(site, norm.start)]


def before_rotation(site: Site, *operands: Node) -> list[Node]:
    """The projections or norms whose results are rotated into these operands."""
    later = {norm.end: norm.start for norm in norms_after_rotation(site, *operands)}
    return site.origin(*(later.get(node, node) for node in site.origin(*operands)))


def without_later_norms(site: Site, replaced: Values) -> Values:
    """The replacements, and more that leave out each norm behind a rotation: its gains would hide the angles."""
    norms = norms_after_rotation(site, site.queries, site.keys)
    return {**replaced, **{norm.end: site.trace.replay(norm.start, replaced) for norm in norms}}


def rotating(sites: list[Site]) -> list[Site]:
    """The self-attentions that rotate queries or keys which still lie at their tokens' places."""
    own = [term for site in sites for term in site.terms if not (term.cross or term.displaced(term.queries))]
    return [site for site in own if rotates(site, site.queries) or rotates(site, site.keys)]


def same_at_every_position(site: Site, generator: torch.Generator) -> Values:
    """Replacements that give every token one query and one key, before any rotation."""
    same = {}
    for node in before_rotation(site, site.queries, site.keys):
        same[node] = torch.randn(node.shape[-1], generator=generator).to(node.value).expand(node.shape)
    return without_later_norms(site, same)


def _is_wave(trace: Trace, table: Node) -> bool:
    """Computed by sin or cos, complex, or stored: then its values lie near [-1, 1] and are not all whole."""
    values = table.value
    if values.ndim < 2 or values.dtype == torch.bool or not varies(values):
        return False
    if values.is_complex() or any(node.does("wave") for node in trace.among(table.free)):
        return True
    derived = table.learned or any(node.sources for node in trace.among(table.ancestors))  # as a quantiser's steps are
    return not derived and bool(values.abs().max() <= 1.5 and (values % 1 != 0).any())


def added_tables(trace: Trace, sites: list[Site], lengths: tuple[int, ...]) -> list[tuple[Node, Node]]:
    """The sums, and their constant operands, that add one vector per position before any attention."""
    attended = bits(site.scores.node for site in sites)

    def by_position(table: Node, total: Node) -> bool:
        fits = len(table.shape) > 1 and table.shape[-1] == total.shape[-1] and set(table.shape[:-1]) & set(lengths)
        return bool(fits) and varies(table.value.flatten(0, -2).diff(dim=0))

    sums = [node for node in trace.nodes if node.does("addition") and node.sources and node.value.is_floating_point()]
    early = [total for total in sums if not total.ancestors & attended]
    return [(total, table) for total in early for table in total.constants if by_position(table, total)]


def _adds_bias(site: Site) -> bool:
    terms = [term.value for node in site.path if node.does("addition", "subtraction") for term in node.constants]
    return any(varies(term[visible(term)]) for term in terms)


def _tells_order(node: Node, length: int) -> bool:
    """Whether it is an operation along the sequence, a shift by one, or uses numbers that differ by position."""
    shifts = node.does("concatenation") and any(length - 1 in parent.shape for parent in node.parents)
    tables = [table.value for table in node.constants if length in table.shape and table.value.dtype != torch.bool]
    return node.does("ordered") or shifts or any(varies(table[visible(table)]) for table in tables)
