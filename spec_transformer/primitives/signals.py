"""Where position enters a recorded call."""

import torch
from torch import Tensor

from .sites import Site, between
from .trace import Node, Trace

_ORDERED = frozenset(
    [
        "conv1d",
        "conv2d",
        "cumsum",
        "cumprod",
        "roll",
        "flip",
        "pad",
        "unfold",
        "lstm",
        "gru",
        "fft",
        "fft2",
        "avg_pool1d",
        "tril",
        "triu",
    ]
)
_SUMS, _MULTIPLES = ("add", "iadd", "radd"), ("mul", "imul", "rmul")


def constants(node: Node) -> list[Node]:
    """Its operands that do not depend on the input."""
    return [parent for parent in node.parents if not parent.sources]


def varies(x: Tensor) -> bool:
    return x.numel() > 1 and bool((x != x.flatten()[0]).any())


def rotates(site: Site, operand: Node) -> bool:
    """Whether queries or keys are multiplied by a table of sines on their way to the scores."""
    steps = [node for start in site.origin(operand) for node in between(site.trace, start, operand)]
    tables = [table for node in steps if node.name in _MULTIPLES for table in constants(node)]
    return any(
        varies(table.value)
        and table.value.ndim > 1
        and table.value.dtype != torch.bool
        and (_is_wave(site.trace, table))
        for table in tables
    )


def _is_wave(trace: Trace, table: Node) -> bool:
    """Computed by sin or cos, complex, or stored: then its values lie in [-1, 1] and are not all whole."""
    if table.value.is_complex() or any(node.name in ("sin", "cos") for node in trace.among(table.free)):
        return True
    derived = table.learned or any(node.sources for node in trace.among(table.ancestors))  # as a quantiser's steps are
    return not derived and bool(table.value.abs().max() <= 1.5 and (table.value % 1 != 0).any())


def added_tables(trace: Trace, sites: list[Site], lengths: tuple[int, ...]) -> list[tuple[Node, Node]]:
    """The sums, and their constant operands, that add one vector per position before any attention."""
    attended = sum(site.scores.node.bit for site in sites)
    return [
        (node, table)
        for node in trace.nodes
        if node.name in _SUMS and node.sources and not node.ancestors & attended and node.value.is_floating_point()
        for table in constants(node)
        if table.value.ndim > 1
        and table.value.size(-1) == node.value.size(-1)
        and set(table.value.shape[:-1]) & set(lengths)
        if varies(table.value.flatten(0, -2).diff(dim=0))
    ]


def position_signal(trace: Trace, sites: list[Site], length: int) -> str:
    """Read from the operations, so that the checks on behaviour do not decide whether they apply."""
    if any(rotates(site, operand) for site in sites for operand in (site.queries, site.keys)):
        return "rotary"
    if tables := added_tables(trace, sites, (length, length + 1, length + 2)):
        return "learned" if tables[0][1].learned else "sinusoid"
    biases = [
        table.value
        for site in sites
        for node in site.path
        if node.name in (*_SUMS, "sub", "isub")
        for table in constants(node)
    ]
    if any(varies(bias[bias.abs() < 1e3]) for bias in biases):
        return "bias"
    for node in (node for node in trace.nodes if node.sources):
        tables_by_position = [
            t.value for t in constants(node) if length in t.value.shape and t.value.dtype != torch.bool
        ]
        shifted = node.name in ("cat", "stack") and any(length - 1 in parent.value.shape for parent in node.parents)
        if node.name in _ORDERED or shifted or any(varies(t[t.abs() < 1e3]) for t in tables_by_position):
            return "other"
    return "none"
