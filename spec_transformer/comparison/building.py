"""Building both targets alike: in one dtype, on one device and at one size."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import nn

from ..data.errors import NoVerdict
from ..data.request import Options
from ..discover.load import diverting_writes_of_calls
from ..discover.prepare import Prepared
from ..discover.sizes import Sizes
from ..primitives.probing import sites_in
from ..subject import Refused, Subject
from .pieces import Usage

Build = Callable[[int, Options, Sizes | None], Prepared]  # of one side


def build_alike(build: Build, options: Options) -> list[Prepared]:
    """Both in the narrower dtype, on the device that either needs, and at one size if either can be built again."""
    both = [build(side, options, None) for side in (0, 1)]
    dtype = min((prepared.subject.dtype for prepared in both), key=lambda dtype: dtype.itemsize)
    device = max((prepared.subject.device for prepared in both), key=lambda device: device.type != "cpu")
    options = replace(options, dtype=str(dtype).removeprefix("torch."), device=str(device))
    for side, prepared in enumerate(both):
        if (prepared.subject.dtype, prepared.subject.device) != (dtype, device):
            both[side] = build(side, options, None)

    sizes = [_sizes_of(prepared.subject) for prepared in both]
    for side in (1, 0):  # the original keeps its size if the port can take it
        wanted = sizes[1 - side]
        if differences := _differences(sizes[side], wanted):
            with suppress(NoVerdict, Refused):
                resized: dict[str, Any] = sizes[side] | wanted
                rebuilt = build(side, options, Sizes(**resized))
                got = _sizes_of(rebuilt.subject)
                if _differences(got, wanted) < differences:
                    both[side], sizes[side] = rebuilt, got
    return both


def _differences(one: Mapping[str, int], other: Mapping[str, int]) -> int:
    return sum(one[name] != other[name] for name in one.keys() & other.keys())


@diverting_writes_of_calls()
def _sizes_of(subject: Subject) -> dict[str, int]:
    """Those sizes that show in the target, by their names in `Sizes`. What it states outranks what is inferred."""
    usage = Usage(subject)
    embeddings = [piece.shape for piece in usage.pieces if piece.kind == "tokens"]
    embedding = embeddings[0] if embeddings else (0, 0)
    width = subject.stream.width or embedding[-1]
    heads = subject.facts.get("heads") or _heads(subject, usage, width)
    found = {
        "width": 0 if subject.headed else width,
        "heads": heads,
        "kv_heads": subject.facts.get("kv_heads") or heads,
        "ff": _feed_forward_width(usage, width),
        "depth": subject.facts.get("depth") or _depth(subject),
        "vocab": embedding[0],
        "window": subject.facts.get("window"),
    }
    return {name: size for name, size in found.items() if type(size) is int and size > 0}


def _heads(subject: Subject, usage: Usage, width: int) -> int:
    sites = sites_in(subject, usage.trace)
    return width // sites[0].head_width if sites and not subject.headed else 0


def _feed_forward_width(usage: Usage, width: int) -> int:
    """The commonest number of inputs among the matrices that do not read the residual stream."""
    matrices = [piece.shape for piece in usage.pieces if piece.kind == "matrix" and len(piece.shape) == 2]
    counts = Counter(inputs for _, inputs in matrices if inputs != width)
    return max(counts, key=counts.__getitem__, default=0)


def _depth(subject: Subject) -> int:
    stacks = [module for module in subject.modules.values() if isinstance(module, nn.ModuleList)]
    return len(stacks[0]) if stacks and not subject.bare else 0
