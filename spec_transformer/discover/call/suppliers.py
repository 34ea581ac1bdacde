"""The arguments that are neither sequences nor masks."""

from typing import Any

import torch
from torch import Tensor, nn

from ...subject import Inputs
from ...subject.convention import OMIT, Supplier
from ...subject.inputs import SEQUENCES
from ...subject.layouts import Layout
from ..signatures import Parameter
from ..sizes import USUAL, Sizes, usual_scale
from .roles import Signature


def plain_suppliers(signature: Signature, layout: Layout, sizes: Sizes, condition: int) -> dict[str, Supplier]:
    """For every parameter that needs no search. `condition` is the width of a conditioning vector, or 0 for a step."""
    when_required = _when_required(layout, sizes, condition)
    suppliers: dict[str, Supplier] = {}
    for parameter in signature.parameters:
        name, found = parameter.name, signature.roles[parameter.name]
        random_by_default = found in ("dropout", "training") and parameter.default
        if found in ("causal", "weights"):
            suppliers[name] = flag(parameter, found)
        elif found == "labels":
            suppliers[name] = labels(parameter, layout, always=False)
        elif found == "scale":
            suppliers[name] = scale(parameter)
        elif found == "dropout" and signature.first("training"):  # it is told the mode, so a rate must do nothing
            suppliers[name] = constant(sizes.dropout)
        elif found == "grouped":
            suppliers[name] = grouped
        elif name == "module":  # as in transformers' attention functions
            suppliers[name] = constant(nn.Module().eval())
        elif found not in SEQUENCES and (parameter.required or random_by_default):
            suppliers[name] = when_required.get(found, constant(False if parameter.boolean else None))
    return suppliers


def _when_required(layout: Layout, sizes: Sizes, condition: int) -> dict[str | None, Supplier]:
    def conditioning(inputs: Inputs, dtype: torch.dtype) -> Tensor:
        if not condition:
            return torch.full((inputs.batch,), 3, device=inputs.x.device)
        return torch.linspace(-1, 1, condition).repeat(inputs.batch, 1).to(inputs.x.device, dtype)

    return {
        "offset": offset,
        "segments": lambda inputs, dtype: layout.encode(torch.zeros_like(inputs.x)),
        "condition": conditioning,
        "window": constant(sizes.window),
        "tile": constant(8),
        "heads": lambda inputs, dtype: inputs.x.size(2) if inputs.x.ndim == 4 else sizes.heads,
        "length": length,
        "width": lambda inputs, dtype: inputs.x.size(-1),
        "shape": lambda inputs, dtype: (inputs.x.size(-1),),
        "gain": per_feature(1.0),
        "shift": per_feature(0.0),
        "device": lambda inputs, dtype: inputs.x.device,
        "dtype": lambda inputs, dtype: dtype,
        "dropout": constant(0.0),
        "training": constant(False),
        "cache_flag": constant(False),
        **{found: constant(USUAL[found]) for found in ("eps", "base", "soft_cap")},
    }


def constant(value: Any) -> Supplier:
    return lambda inputs, dtype: value


def offset(inputs: Inputs, dtype: torch.dtype) -> int:
    return inputs.offset


def length(inputs: Inputs, dtype: torch.dtype) -> int:
    return inputs.length


def grouped(inputs: Inputs, dtype: torch.dtype) -> Any:
    return True if inputs.tensors()["keys"].size(2) < inputs.x.size(2) else OMIT


def positions(batched: bool) -> Supplier:
    def supply(inputs: Inputs, dtype: torch.dtype) -> Tensor:
        counted = torch.arange(inputs.offset, inputs.offset + inputs.length, device=inputs.x.device)
        return counted.repeat(inputs.batch, 1) if batched else counted

    return supply


def flag(parameter: Parameter, field: str) -> Supplier:
    """A boolean field of the inputs. It is passed only where it departs from the default: some code refuses False."""

    def supply(inputs: Inputs, dtype: torch.dtype) -> Any:
        wanted = getattr(inputs, field)
        return wanted if parameter.required or wanted != bool(parameter.default) else OMIT

    return supply


def labels(parameter: Parameter, layout: Layout, always: bool) -> Supplier:
    """With `always`, the tokens stand in where the inputs have no labels."""

    def supply(inputs: Inputs, dtype: torch.dtype) -> Any:
        given = inputs.x if inputs.labels is None and always else inputs.labels
        if given is None:
            return None if parameter.required else OMIT
        return layout.encode(given).contiguous().clone()

    return supply


def scale(parameter: Parameter) -> Supplier:
    def supply(inputs: Inputs, dtype: torch.dtype) -> Any:
        if inputs.scale is not None:
            return inputs.scale
        return usual_scale(parameter.name, inputs.x.size(-1)) if parameter.required else OMIT

    return supply


def per_feature(value: float) -> Supplier:
    return lambda inputs, dtype: torch.full((inputs.x.size(-1),), value, dtype=dtype, device=inputs.x.device)
