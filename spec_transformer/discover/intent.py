"""What a language model's own code says about whether it predicts the next token."""

import ast
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..data.names import role, says
from ..primitives.loss import scoring
from ..primitives.probing import precise, probe_inputs, traced
from ..primitives.violation import Inapplicable
from ..subject import Refused, Subject
from ..subject.code import code_objects, methods_of, names_used, own_classes, syntax_of
from ..subject.coverage import lines_of
from ..subject.modules import attributes, uncompiled
from .facts import config_of

PICKS_A_TOKEN = {"argmax", "multinomial", "topk", "sample", "max"}
EXTENDS_A_SEQUENCE = {"cat", "concat", "concatenate", "hstack", "append"}


def causal_flags(subject: Subject) -> list[object]:
    """The values of the attributes, in any of its modules, that are called a causal flag."""
    held = [item for module in subject.modules.values() for item in attributes(module).items()]
    return [value for name, value in held if role("constructor", name) == "causal"]


def builds_causal_mask(subject: Subject) -> bool:
    """Whether a call makes a triangular mask, be it applied or dropped. One that a later step reshapes is none."""
    trace = traced(subject)
    if trace is None or causal_flags(subject):
        return False
    constants = [node for node in trace.nodes if not node.sources]
    reworked = {parent for node in constants for parent in node.parents}
    return any(_is_triangle(node.value, subject.probe.length) for node in constants if node not in reworked)


def _is_triangle(mask: Tensor, length: int) -> bool:
    if mask.is_nested or mask.shape[-2:] != (length, length):
        return False
    square = mask.reshape(-1, length, length)[0].cpu()
    like_the_past = square == square[-1, 0]
    ones = torch.ones_like(like_the_past)
    if square[~like_the_past].unique().numel() != 1:
        return False
    return any(torch.equal(like_the_past, ones.tril(diagonal)) for diagonal in (-1, 0, 1))


def scores_next_token(subject: Subject) -> bool:
    """Whether its loss holds each position's logits against the next label, in its call or in another method."""
    if any(map(_shifts_a_loss, _own_methods(subject).values())):
        return True
    if subject.takes("labels") and not subject.pooled:
        with suppress(Refused, Inapplicable):
            wide = precise(subject)
            scored = scoring(wide, probe_inputs(wide), seed=0)
            return scored.fits(1) and not scored.fits(0)
    return False


def _shifts_a_loss(method: Any) -> bool:
    """Whether it computes a loss, and cuts off both a last and a first position. It is read, since it may train."""
    if not any(says("loss", name) for name in names_used([method])):
        return False
    code = next(code_objects(method))
    lines = lines_of(code)
    slices = [node for node in ast.walk(syntax_of(code.co_filename)) if isinstance(node, ast.Slice)]
    return {":-1", "1:"} <= {ast.unparse(node) for node in slices if node.lineno in lines}


def _own_methods(subject: Subject) -> dict[str, Any]:
    classes = reversed(own_classes([uncompiled(subject.obj)]))
    return {name: method for cls in classes for name, method in methods_of(cls).items()}


def generating_method(subject: Subject) -> str | None:
    """The name of a method that picks tokens and adds them to a sequence."""
    for name, method in _own_methods(subject).items():
        used = names_used([method])
        is_about_tokens = says("generation", name) or used & {"multinomial", "argmax"}
        if name != "forward" and is_about_tokens and used & PICKS_A_TOKEN and used & EXTENDS_A_SEQUENCE:
            return name
    return None


def says_bidirectional(subject: Subject, names: list[str]) -> bool:
    """Whether its name, a flag that is off, or a mask token shows that it is meant to see the whole sequence."""
    config = config_of(subject.obj)
    settings = [*attributes(subject.obj), *(config if isinstance(config, dict) else attributes(config))]
    named = says("not_causal", *names) or says("encoder", *names)
    return named or False in causal_flags(subject) or says("mask_token", *map(str, settings))
