"""The sizes that a target has, so that the other can be built to match."""

from collections import Counter

from torch import nn

from ..primitives.probing import sites_in, traced
from ..subject import Subject
from .pieces import Usage


def sizes_of(subject: Subject) -> dict[str, int]:
    """By the names of `Sizes`, and only those that show."""
    facts, pieces = subject.facts, Usage(subject).pieces
    sites = sites_in(subject, traced(subject, not subject.bare))
    vocab, embedded = next(((p.shape[0], p.shape[-1]) for p in pieces if p.sort == "tokens"), (0, 0))
    width = subject.stream.width or embedded
    inner = Counter(p.shape[1] for p in pieces if p.sort == "matrix" and len(p.shape) == 2 and p.shape[1] != width)
    stacks = [len(module) for module in subject.modules.values() if isinstance(module, nn.ModuleList)]
    heads = facts.get("heads") or (width // sites[0].head_width if sites and not subject.headed else 0)
    found = {
        "width": 0 if subject.headed else width,
        "heads": heads,
        "kv_heads": facts.get("kv_heads") or heads,
        "ff": next((size for size, _ in inner.most_common(1)), 0),
        "depth": facts.get("depth") or (stacks[0] if stacks and not subject.bare else 0),
        "vocab": vocab,
        "window": facts.get("window"),
    }
    return {name: size for name, size in found.items() if type(size) is int and size > 0}
