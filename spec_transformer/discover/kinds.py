"""Which of the six kinds a target is: from its names, its signature and its structure, never from its results."""

import inspect
from typing import Any

from torch import nn

from ..data.errors import NoVerdict
from ..data.names import role, says
from ..data.profile import KINDS, Entry
from ..primitives.probing import traced
from ..primitives.sites import mixers
from ..primitives.stream import feed_forwards, merges, norm_outputs
from ..subject import Subject
from ..subject.modules import type_name, walk, weights
from .facts import token_tables
from .signatures import Parameter, entry_point, parameters


def is_factory(obj: Any) -> bool:
    """A class, or a function that takes sizes and no tensor."""
    if isinstance(obj, type) or not inspect.isfunction(obj):
        return isinstance(obj, type)
    required = [p for p in parameters(obj) if p.required]
    if says("position", obj.__name__) and not says("attention", obj.__name__) and parameters(obj):
        return False
    return all(role("constructor", p.name) and "Tensor" not in p.annotation for p in required[:1])


def takes_qkv(given: list[Parameter]) -> bool:
    return {"query", "key", "value"} <= {role("call", p.name) for p in given} or says(
        "packed", *[p.name for p in given[:1]]
    )


def _by_operations(obj: Any) -> str | None:
    """For code with no telling name and no submodule: what the operations that it spells out are typical of."""
    functions = (
        [obj]
        if inspect.isroutine(obj)
        else [member for member in vars(type(obj)).values() if inspect.isfunction(member)]
    )
    used = {name for function in functions for name in getattr(getattr(function, "__code__", None), "co_names", ())}
    if len(walk(obj)) > 1 or used & {"softmax", "matmul", "bmm", "linear"}:
        return None
    if {"sin", "cos"} <= used:
        return "position"
    return "norm" if used & {"rsqrt", "sqrt", "std"} and used & {"mean", "var", "var_mean"} else None


def by_name(obj: Any, names: list[str]) -> str:
    """A first answer, which `by_structure` may sharpen once the target can be called."""
    modules = walk(obj)
    qkv = takes_qkv(parameters(entry_point(obj)))
    attends = says("attention", *names) or any(says("attention", path, type_name(m)) for path, m in modules.items())
    if not attends and not says("transformer", *names):
        if says("position", *names) or (says("position", *modules) and "embed" in names[-1].lower() and not qkv):
            return "position"
        if says("norm", *names):
            return "norm"
    if (token_tables(obj) or says("tokens", *[p.name for p in parameters(entry_point(obj))[:1]])) and not qkv:
        return "model"
    if says("attention", *names) or qkv:
        matrices = any(weight.ndim > 1 for weight in weights(obj).values())
        three = qkv or sum(p.required for p in parameters(entry_point(obj))) >= 3
        return "attention-function" if three and not matrices else "attention-module"
    if kind := _by_operations(obj):
        return kind
    if isinstance(obj, nn.Module) or modules or says("layer", *names) or says("transformer", *names):
        return "layer"
    raise not_a_transformer(names[0], "its name and parameters suggest no attention, norm or position code")


def by_structure(subject: Subject, names: list[str]) -> Entry:
    kind = subject.kind
    trace = traced(subject) if kind in ("attention-module", "layer", "model") else None
    if trace is None:
        return Entry(kind, "name")
    parts = [name for path, module in subject.modules.items() for name in (path, type_name(module))]
    if not mixers(trace) and not says("attention", *names, *parts) and not says("transformer", *names):
        if kind == "attention-module":
            return Entry(kind, "name")
        raise not_a_transformer(names[0], "it runs no attention")
    found = merges(trace)
    layered = says("feed_forward", *parts) or feed_forwards(trace, found)
    if kind == "attention-module" and layered and (found or says("layer", *names)):
        return Entry("layer", "probed")
    if kind == "layer":
        inputs = subject.draw(subject.probe)
        if subject.stream.tokens or (subject(inputs).shape != inputs.x.shape and (subject.pooled or len(found) > 1)):
            return Entry("model", "probed")
        if not (layered or found or norm_outputs(trace) or says("transformer", *names)):
            return Entry("attention-module", "probed")
    return Entry(kind, "name")


def not_a_transformer(name: str, why: str) -> NoVerdict:
    return NoVerdict(
        f"{name} does not look like Transformer code: {why}. Point at an attention function or module, a norm, a "
        f"position encoding, a layer or a model. If it is one, say which with --declare kind={'|'.join(KINDS)}."
    )
