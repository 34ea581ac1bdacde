"""Which of the six kinds a target is: from its names, its signature and its structure, never from its results."""

import inspect
from typing import Any

from torch import nn

from ..data.errors import NoVerdict
from ..data.names import role, says
from ..data.profile import KINDS, Entry
from ..primitives.probing import probe_inputs, traced
from ..primitives.products import mixers
from ..primitives.stream import feed_forwards, merges, norm_outputs
from ..subject import Subject
from ..subject.code import methods_of, names_used
from ..subject.modules import part_names, walk, weights
from .facts import token_tables
from .load import attending_names
from .signatures import Parameter, entry_point, parameters


def is_factory(obj: Any) -> bool:
    """A class, or a function that takes sizes and no tensor. One that makes a position table is a target itself."""
    if not inspect.isfunction(obj):
        return isinstance(obj, type)
    given = parameters(obj)
    if given and says("position", obj.__name__) and not says("attention", obj.__name__):
        return False
    first = next((p for p in given if p.required), None)
    return first is None or (role("constructor", first.name) is not None and "Tensor" not in first.annotation)


def takes_qkv(given: list[Parameter]) -> bool:
    apart = {"query", "key", "value"} <= {role("call", p.name) for p in given}
    return apart or (bool(given) and says("packed", given[0].name))


def by_name(obj: Any, names: list[str]) -> str:
    """A first answer, which `by_structure` may sharpen once the target can be called."""
    modules, given = walk(obj), parameters(entry_point(obj))
    qkv = takes_qkv(given)
    if not says("attention", *names, *part_names(modules)) and not says("transformer", *names):
        embeds_positions = says("position", *modules) and "embed" in names[-1].lower() and not qkv
        if says("position", *names) or embeds_positions:
            return "position"
        if says("norm", *names):
            return "norm"
    if not qkv and (token_tables(obj) or (given and says("tokens", given[0].name))):
        return "model"
    if qkv or says("attention", *names) or (inspect.isfunction(obj) and _attends(obj) and not says("layer", *names)):
        projects = any(weight.ndim > 1 for weight in weights(obj).values())
        three_inputs = qkv or sum(p.required for p in given) >= 3
        return "attention-function" if three_inputs and not projects else "attention-module"
    if kind := _by_operations(obj):
        return kind
    if isinstance(obj, nn.Module) or modules or says("layer", *names) or says("transformer", *names):
        return "layer"
    raise not_a_transformer(names[0], "its name and parameters suggest no attention, norm or position code")


def _attends(function: Any) -> bool:
    module = inspect.getmodule(inspect.unwrap(function))
    return module is not None and function.__name__ in attending_names(module)


def _by_operations(obj: Any) -> str | None:
    """For code with no telling name and no submodule: what the operations that it spells out are typical of."""
    used = names_used([obj] if inspect.isroutine(obj) else methods_of(type(obj)).values())
    if len(walk(obj)) > 1 or used & {"softmax", "matmul", "bmm", "linear"}:
        return None
    if {"sin", "cos"} <= used:
        return "position"
    return "norm" if used & {"rsqrt", "sqrt", "std"} and used & {"mean", "var", "var_mean"} else None


def by_structure(subject: Subject, names: list[str]) -> Entry:
    kind, parts = subject.kind, part_names(subject.modules)
    trace = traced(subject) if kind == "attention-module" or subject.layered else None
    if trace is None:
        return Entry(kind, "name")
    if not (mixers(trace) or says("attention", *names, *parts) or says("transformer", *names)):
        if subject.layered:
            raise not_a_transformer(names[0], "it runs no attention")
        return Entry(kind, "name")
    skips = merges(trace)
    feeds_forward = says("feed_forward", *parts) or feed_forwards(trace, skips)
    if kind == "attention-module" and feeds_forward and (skips or says("layer", *names)):
        return Entry("layer", "probed")
    if kind == "layer":
        inputs = probe_inputs(subject)
        has_head = subject(inputs).shape != inputs.x.shape and (subject.pooled or len(skips) > 1)
        if subject.stream.tokens or has_head:
            return Entry("model", "probed")
        if not (feeds_forward or skips or norm_outputs(trace) or says("transformer", *names)):
            return Entry("attention-module", "probed")
    return Entry(kind, "name")


def not_a_transformer(name: str, why: str) -> NoVerdict:
    return NoVerdict(
        f"{name} does not look like Transformer code: {why}. Point at an attention function or module, a norm, a "
        f"position encoding, a layer or a model. If it is one, say which with --declare kind={'|'.join(KINDS)}."
    )
