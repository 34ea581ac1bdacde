"""The variants that a target shows, and the conventions of its scale and loss."""

import ast
import inspect
import math
import re
import sys
from contextlib import suppress
from dataclasses import replace

import torch

from ..data.names import says
from ..primitives.dependence import positions
from ..primitives.graph import Trace
from ..primitives.loss import loss_of, scoring
from ..primitives.norms import norms_in
from ..primitives.probing import fullest_trace, precise, probe_inputs, sites_in, traced
from ..primitives.recover import recovered_weights
from ..primitives.signals import position_signal
from ..primitives.sites import Site
from ..primitives.stream import merges, placement
from ..primitives.unweighted import without_softmax
from ..primitives.violation import Inapplicable
from ..subject import Refused, Subject
from ..subject.modules import attention_names, type_name, weights
from .call.roles import Signature
from .call.search import alike, attempt
from .call.suppliers import per_feature
from .sizes import USUAL

LEAST_BIAS = 0.05  # a smaller step in the log of the weights, from one key to the next, is rounding


def find_traits(subject: Subject, signature: Signature, names: list[str]) -> list[str]:
    """Complete the profile. Returns the notes that the reader must see."""
    profile = subject.profile
    if untried := _untried(subject, signature):
        profile.note("untried", ", ".join(untried), "probed")
    if subject.layered:
        profile.note("output", "sequence", "probed")
    if "base" in subject.facts:
        profile.note("base", "free" if subject.facts.get("stretched") else float(subject.facts["base"]), "config")
    notes = []
    if subject.kind == "norm":
        _norm_traits(subject, names)
    elif subject.kind == "attention-function":
        _function_traits(subject, signature, names)
    elif subject.kind != "position":
        _module_traits(subject, [*names, *attention_names(subject.modules)])
    if subject.takes("labels") and subject.stream.tokens and not subject.pooled:
        try:
            with suppress(Refused):
                _loss_traits(precise(subject))
        except Inapplicable as reason:
            notes.append(f"Its loss was not checked: {reason}.")
    return notes


def neutral_gain(subject: Subject) -> Subject:
    """A norm function that is given its gain may take it as the distance from 1."""
    name = subject.convention.roles.get("gain", "")
    if subject.kind != "norm" or name not in subject.convention.suppliers:
        return subject
    zeroed, inputs = subject.supplying({name: per_feature(0.0)}), probe_inputs(subject)
    out = attempt(zeroed, inputs)
    return zeroed if out is not None and out.any() and not alike(out, subject(inputs)) else subject


def _untried(subject: Subject, signature: Signature) -> list[str]:
    used = {*subject.convention.suppliers, *(slot.name for port in subject.ports for slot in port.slots)}
    optional = [
        p.name for p in signature.having(None, "other", "bias", "condition", "table", "mask") if p.default is None
    ]
    return [name for name in optional if name not in used and f"mask.{name}" not in subject.profile]


def _norm_traits(subject: Subject, names: list[str]) -> None:
    """A LayerNorm with a gain and no shift may be an RMSNorm: T5 named it so, and much code follows."""
    held, inputs = weights(subject.obj), probe_inputs(subject)
    if family := next((family for family in ("rms", "cosine") if says(family, *names)), None):
        subject.profile.note("norm", family, "name")
    elif says("layer_norm", *names):
        if held and not says("shift", *held) and not alike(subject(inputs.map(lambda t: t + 1)), subject(inputs)):
            subject.profile.note("norm", "rms", "probed")
        subject.profile.note("norm", "layer", "name")


def _function_traits(subject: Subject, signature: Signature, names: list[str]) -> None:
    profile, inputs = subject.profile, probe_inputs(subject)
    kernelised = _named_as_kernelised(subject, names) and not sites_in(subject, traced(subject))
    profile.note("weights", "other" if kernelised else "softmax", "name")
    profile.note("scale", "free" if says("cosine", *names) else "sqrt", "name")
    cap = subject.facts.get("soft_cap")
    if not cap and (given := signature.first("soft_cap")):
        cap = USUAL["soft_cap"] if given.required else given.default
    if cap:
        profile.note("soft_cap", float(cap), "config")
    if inputs.x.size(2) == 4:
        profile.note("grouped", attempt(subject, inputs.grouped(2)) is not None, "probed")
    with suppress(Refused):
        biased = _biased_by_distance(subject)
        if says("rotary", *names) or subject.takes("table"):
            profile.note("position", "rotary", "name")
        profile.note("position", "bias" if biased else "none", "probed")


def _named_as_kernelised(subject: Subject, names: list[str]) -> bool:
    """Code that is only called fast is not excused from a softmax that it plainly lacks."""
    if says("kernelised", *names) or not says("maybe_kernelised", *names):
        return says("kernelised", *names)
    trace = traced(subject)
    return not (trace and without_softmax(trace))


def _biased_by_distance(subject: Subject) -> bool:
    """Whether, with all queries zero, the weights differ from key to key, and alike for every query."""
    inputs = probe_inputs(subject)
    level = recovered_weights(subject, replace(inputs, x=torch.zeros_like(inputs.x)))[0]
    steps = level.log().diff(dim=-1)  # (H, Q, K - 1)
    steps = steps.where(steps.isfinite(), torch.nan)
    along_diagonals = steps[:, 1:, 1:] - steps[:, :-1, :-1]
    return bool(along_diagonals.nan_to_num().abs().max() < LEAST_BIAS < steps.nan_to_num().abs().max())


def _module_traits(subject: Subject, names: list[str]) -> None:
    profile, trace = subject.profile, fullest_trace(subject)
    sites = sites_in(subject, trace)
    if sites:
        _note_scale(subject, sites[0], names)
    elif _named_as_kernelised(subject, names):
        profile.note("weights", "other", "name")
    elif not subject.bare or _is_other_mixer(trace, names):
        profile.note("weights", "other", "probed")
    if trace is not None:
        profile.note("position", position_signal(trace, sites, subject.probe.length), "probed")
        if not subject.bare and norms_in(trace) and (where := placement(trace)):
            profile.note("residual", where, "probed")
        if subject.kind == "layer" and not merges(trace) and _skip_added_by_parent(subject.obj):
            profile.note("residual", "none", "name")
        if variants := _variants(subject, trace, sites):
            profile.note("variants", ", ".join(variants), "probed")


def _is_other_mixer(trace: Trace | None, names: list[str]) -> bool:
    """Whether it is, say, a state-space mixer: it runs in plain torch, has no softmax, and nothing suggests one."""
    if trace is None or trace.opaque or says("attention", *names):
        return False
    return not (without_softmax(trace) or any(node.name == "softmax" for node in trace.nodes))


def _note_scale(subject: Subject, site: Site, names: list[str]) -> None:
    """A constructor's `scale` is a factor or a divisor: the usual value in either sense, or 1, is the usual scale."""
    stated = subject.facts.get("scale")
    if says("cosine", *names):
        subject.profile.note("scale", "free", "name")
    elif stated is None:
        subject.profile.note("scale", "sqrt", "name")
    else:
        usual = any(math.isclose(stated, site.model_head_width**power, rel_tol=1e-6) for power in (0, 0.5, -0.5))
        subject.profile.note("scale", "sqrt" if usual else "free", "config")


def _variants(subject: Subject, trace: Trace, sites: list[Site]) -> list[str]:
    query_origins = [node for site in sites for node in site.origin(site.queries)]
    shown = {
        "grouped queries": subject.facts.get("kv_heads", math.inf) < subject.facts.get("heads", 0),
        "attention sink": any(site.sink for site in sites),
        "soft cap": any(site.capped for site in sites),
        "QK-norm": any(node.parents and not node.product for node in query_origins),
        "experts": any(node.does("selection") for node in trace.nodes),
        "RMSNorm": any(norm.span and says("rms", norm.span.type_name) for norm in norms_in(trace)),
    }
    return [variant for variant, seen in shown.items() if seen]


def _skip_added_by_parent(layer: object) -> bool:
    """Whether code in its own file builds it as Residual(Layer(...))."""
    with suppress(OSError, TypeError, SyntaxError):
        tree = ast.parse(inspect.getsource(sys.modules[type(layer).__module__]))
        calls = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Call))
        return any(re.match(rf"[\w.]*Residual\w*\({type_name(layer)}\(", call) for call in calls)
    return False


def _loss_traits(subject: Subject) -> None:
    """Code may shift its labels or leave that to its caller, and may ignore the pad token or a negative label."""
    profile, inputs = subject.profile, probe_inputs(subject)
    if {"loss_shift", "ignored_label"} <= profile.keys() or subject(inputs).size(-1) <= max(subject.stream.tokens):
        return
    scored = scoring(subject, inputs, seed=0)
    shift = profile.note("loss_shift", 0 if scored.fits(0) and not scored.fits(1) else 1, "probed")
    if "ignore" in subject.facts:
        profile.note("ignored_label", subject.facts["ignore"], "config")
    for label in dict.fromkeys([subject.facts.get("pad", 0), USUAL["ignore"], -1]):
        with suppress(Refused):
            ignoring = scored.ignoring(shift, label, positions(inputs) >= inputs.length - 3)
            loss = loss_of(subject, inputs, ignoring.labels)
            if label < 0 or (scored.fits(shift) and not alike(loss.float(), torch.tensor(ignoring.counted))):
                profile.note("ignored_label", label, "probed")
