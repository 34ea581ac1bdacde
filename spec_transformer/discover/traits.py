"""The variants that a target shows, and the conventions of its scale and loss."""

import inspect
import math
import re
import sys
from contextlib import suppress
from dataclasses import replace

import torch

from ..data.names import says
from ..primitives.loss import SHIFTS, loss_of, scoring, with_ignored
from ..primitives.probing import precise, sites_in, traced
from ..primitives.recover import recovered_weights
from ..primitives.signals import position_signal
from ..primitives.stream import is_norm, merges, placement
from ..subject import Refused, Subject
from ..subject.modules import type_name, weights
from .roles import Signature, per_feature
from .search import alike, attempt


def find_traits(subject: Subject, signature: Signature, names: list[str]) -> None:
    profile = subject.profile
    used = {*subject.convention.suppliers, *(slot.name for port in subject.ports for slot in port.slots)}
    idle = [p.name for p in signature.having(None, "other", "bias", "condition", "table") if p.default is None]
    if untried := [name for name in idle if name not in used]:
        profile.note("untried", ", ".join(untried), "probed")
    if subject.kind in ("model", "layer"):
        profile.note("output", "sequence", "probed")
    if "base" in subject.facts:
        profile.note("base", "free" if subject.facts.get("stretched") else float(subject.facts["base"]), "config")
    if subject.kind == "norm":
        _norm_traits(subject, names)
    elif subject.kind == "attention-function":
        _function_traits(subject, signature, names)
    elif subject.kind != "position":
        _module_traits(subject, names)
    if "labels" in subject.convention.roles and subject.stream.tokens and not subject.pooled:
        with suppress(Refused):
            _loss_traits(precise(subject))


def neutral_gain(subject: Subject) -> Subject:
    """A norm function that is given its gain may take it as the distance from 1."""
    name = subject.convention.roles.get("gain", "")
    if subject.kind != "norm" or name not in subject.convention.suppliers:
        return subject
    zeroed = replace(subject, convention=subject.convention.supplying(**{name: per_feature(0.0)}))
    out = attempt(zeroed, subject.draw(subject.probe))
    return zeroed if out is not None and out.any() and not alike(out, subject(subject.draw(subject.probe))) else subject


def _norm_traits(subject: Subject, names: list[str]) -> None:
    """A LayerNorm with a gain and no shift may be an RMSNorm: T5 named it so, and much code follows."""
    held, inputs = weights(subject.obj), subject.draw(subject.probe)
    if family := next((family for family in ("rms", "cosine") if says(family, *names)), None):
        subject.profile.note("norm", family, "name")
    elif says("layer_norm", *names):
        if held and not says("shift", *held) and not alike(subject(inputs.map(lambda t: t + 1)), subject(inputs)):
            subject.profile.note("norm", "rms", "probed")
        subject.profile.note("norm", "layer", "name")


def _function_traits(subject: Subject, signature: Signature, names: list[str]) -> None:
    profile = subject.profile
    profile.note(
        "weights",
        "other" if says("kernelised", *names) and not sites_in(subject, traced(subject)) else "softmax",
        "name",
    )
    profile.note("scale", *(("free", "name") if says("cosine", *names) else ("sqrt", "name")))
    cap = signature.first("soft_cap")
    if cap_value := subject.facts.get("soft_cap") or (cap and (30.0 if cap.required else cap.default)):
        profile.note("soft_cap", float(cap_value), "config")
    inputs = subject.draw(subject.probe)
    if inputs.x.size(2) == 4:
        profile.note("grouped", attempt(subject, inputs.grouped(2)) is not None, "probed")
    with suppress(Refused):
        flat = recovered_weights(subject, replace(inputs, x=torch.zeros_like(inputs.x)))[0]
        steps = flat.log().diff(dim=-1)  # (H, Q, K - 1)
        steps = steps.where(steps.isfinite(), torch.nan)
        by_distance = (steps[:, 1:, 1:] - steps[:, :-1, :-1]).nan_to_num().abs().max() < 0.05
        if says("rotary", *names) or "table" in subject.convention.roles:
            profile.note("position", "rotary", "name")
        profile.note("position", "bias" if by_distance and steps.nan_to_num().abs().max() > 0.05 else "none", "probed")


def _module_traits(subject: Subject, names: list[str]) -> None:
    profile = subject.profile
    trace = traced(subject, not subject.bare)
    found = sites_in(subject, trace)
    parts = [*names, *(name for module in subject.modules.values() if says("attention", name := type_name(module)))]
    if not found and (says("kernelised", *parts) or not subject.bare):
        profile.note("weights", "other", "name" if says("kernelised", *parts) else "probed")
    if found:
        stated = subject.facts.get("scale")
        profile.note(
            "scale",
            *(
                ("free", "name")
                if says("cosine", *parts)
                else ("sqrt", "name")
                if stated is None
                else (_factor(stated, found[0].head_width), "config")
            ),
        )
    if trace is None:
        return
    profile.note("position", position_signal(trace, found, subject.probe.length), "probed")
    norms = [type_name(span.module) for span in trace.spans if is_norm(span)]
    if norms and not subject.bare and (where := placement(trace)):
        profile.note("residual", where, "probed")
    if subject.kind == "layer" and not merges(trace) and _skip_added_by_parent(subject.obj):
        profile.note("residual", "none", "name")
    heads, groups = subject.facts.get("heads", 0), subject.facts.get("kv_heads", math.inf)
    seen = {
        "grouped queries": groups < heads,
        "attention sink": any(site.sink for site in found),
        "soft cap": any(node.name == "tanh" for site in found for node in site.path),
        "QK-norm": any(not node.product and node.parents for site in found for node in site.origin(site.queries)),
        "experts": any(node.name == "topk" for node in trace.nodes),
        "RMSNorm": says("rms", *norms),
    }
    if any(seen.values()):
        profile.note("variants", ", ".join(name for name, shown in seen.items() if shown), "probed")


def _skip_added_by_parent(layer: object) -> bool:
    """Whether its own file builds it as Residual(Layer(...))."""
    with suppress(OSError, TypeError):
        source = inspect.getsource(sys.modules[type(layer).__module__])
        return bool(re.search(rf"Residual\w*\(\s*{type_name(layer)}\(", source))
    return False


def _factor(stated: float, head_width: int) -> float | str:
    """A constructor's `scale` is a factor or a divisor: the usual value in either sense, or 1, is the usual scale."""
    usual = stated == 1 or any(math.isclose(stated, head_width**power, rel_tol=1e-6) for power in (0.5, -0.5))
    return "sqrt" if usual else "free"


def _loss_traits(subject: Subject) -> None:
    profile, inputs = subject.profile, subject.draw(subject.probe)
    if subject(inputs).size(-1) <= max(subject.stream.tokens):
        return
    found = scoring(subject, inputs, 0)
    shift = next((shift for shift in SHIFTS[:2] if found.fits(shift)), 1)
    shift = profile.note("loss_shift", shift, "probed")
    if "ignore" in subject.facts:
        profile.note("ignored_label", subject.facts["ignore"], "config")
    tail = (torch.arange(inputs.length) >= inputs.length - 3).expand(inputs.batch, -1)
    for label in dict.fromkeys([subject.facts.get("pad", 0), -100, -1]):
        with suppress(Refused):
            labels, _, counted = with_ignored(found, shift, label, tail)
            loss = loss_of(subject, inputs, labels)
            if label < 0 or (found.fits(shift) and not alike(torch.tensor(loss), torch.tensor(counted))):
                profile.note("ignored_label", label, "probed")
