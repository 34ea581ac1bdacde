"""What a target is meant to do: causality and windows. Intent comes from statements; a probe only fills the gaps."""

from contextlib import suppress
from dataclasses import replace

import torch

from ..data.names import role, says
from ..data.profile import Origin
from ..primitives.dependence import strengths
from ..primitives.reach import reaches, window_inputs
from ..subject import Refused, Subject
from ..subject.convention import OMIT
from ..subject.modules import attributes, held, type_name
from ..subject.routes import always_causal, made_causal, routes
from .roles import Signature, constant
from .signatures import entry_point

SEES_FUTURE = (
    "This language model sees future tokens, and nothing says whether it should. If it predicts the next token, that "
    "is a fault: run again with --causal. If not, say --declare causal=false."
)
FAINT = 0.01  # a future this much weaker than the past is a leak, not a design


def vet_causal_flag(subject: Subject) -> Subject:
    """In torch.nn's modules, and in code that wraps them, the flag only vouches for the mask that comes with it."""
    convention = subject.convention
    if "causal" not in convention.roles:
        return subject
    try:
        subject(replace(subject.draw(subject.probe), causal=True))
        if not str(getattr(entry_point(subject.obj), "__module__", "")).startswith("torch.nn.modules"):
            return subject
    except Refused as error:
        if not any(port.per_query for port in subject.ports):
            subject.problems["causal"] = f"setting `{convention.roles['causal']}` raises {error}"
    roles = {found: parameter for found, parameter in convention.roles.items() if found != "causal"}
    return replace(subject, convention=replace(convention, roles=roles), facts={**subject.facts, "causal_hint": True})


def without_causal_memory(subject: Subject) -> Subject:
    """Over a second sequence, where "later" begins is a convention. Only the reference can allow for both."""
    if not (subject.bare and always_causal(subject)):
        return subject
    ports = tuple(port for port in subject.ports if not port.memory)
    return replace(subject, ports=ports, memory=subject.memory if subject.headed else None)


def find_causal(subject: Subject, signature: Signature, names: list[str]) -> list[str]:
    """Settle `causal` and `causal_by`. Returns the notes that the reader must see."""
    profile = subject.profile
    if subject.bare and subject.needs_memory:
        profile.note("causal", False, "probed")
        return []
    pairwise = [port for port in subject.ports if port.per_query and not port.memory]
    flagged = "causal" in subject.convention.roles
    stated = _stated(subject, signature, names, bool(pairwise) or flagged)
    if stated:
        profile.note("causal", *stated)
    behaves = None if profile.stated("causal") and not (pairwise or flagged) else _behaves_causally(subject)
    if profile.note("causal", bool(behaves), "probed"):
        required = {p.name for p in signature.having("mask") if p.required} & {port.name for port in pairwise}
        by = "itself" if behaves or behaves is None else "flag" if flagged else "mask" if required else "itself"
        profile.note("causal_by", "itself" if subject.facts.get("causal") and not flagged else by, "probed")
        return []
    silent = subject.stream.tokens and not (profile.stated("causal") or subject.pooled or pairwise or flagged)
    predicts = silent and subject(subject.draw(subject.probe)).size(-1) == subject.facts.get("vocabulary")
    return [SEES_FUTURE] if predicts else []


def _stated(
    subject: Subject, signature: Signature, names: list[str], told_by_caller: bool
) -> tuple[bool, Origin] | None:
    if "causal" in subject.facts:
        return bool(subject.facts["causal"]), "config"
    if says("bidirectional", *names):
        return False, "name"
    if told_by_caller:
        return None
    modules = subject.modules.values()
    if any(
        role("constructor", name) == "causal" and value is True
        for m in modules
        for name, value in attributes(m).items()
    ):
        return True, "config"
    if says("causal", *names) and not says("not_causal", *names):
        return True, "name"
    inner = [name for module in modules for name in held(module) if says("causal_table", name)]
    inner += [
        name for module in modules if "causal" in (name := type_name(module)).lower() and "conv" not in name.lower()
    ]
    if inner and not any(role("constructor", name) == "causal" for m in modules for name in attributes(m)):
        return True, "name"
    translates = subject.needs_memory and bool(subject.stream.tokens) and not subject.pooled
    return (True, "name") if translates or (signature.having("cache") and subject.kind == "model") else None


def _behaves_causally(subject: Subject) -> bool:
    """Causal, or so nearly that it must be meant to be: it reads the past unlike the future."""
    if subject.pooled:
        return False
    try:
        seen = strengths(subject, subject.draw(replace(subject.probe, batch=1))).amax(0)
    except Refused:
        seen = strengths(subject, subject.draw(subject.probe)).amax(0)
    past, future = seen.tril(-1), seen.triu(1)
    if not seen.isfinite().all() or not (past + future).any():
        return False
    reads_past, reads_future = int((past > 0).sum()), int((future > 0).sum())
    return bool(future.max() <= FAINT * past.max()) or reads_future < 0.9 * reads_past or not reads_past


def find_window(subject: Subject, signature: Signature, names: list[str]) -> Subject:
    profile = subject.profile
    given = signature.first("window")
    if given and (given.required or type(given.default) is int) and (given.required or given.default > 0):
        window = profile.note("window", 4, "config")
        subject = replace(subject, convention=subject.convention.supplying(**{given.name: constant(window or OMIT)}))
    window = subject.facts.get("window")
    if type(window) is int and 0 < window < subject.lengths.most:
        profile.note("window", window, "config")
    parts = [
        *names,
        *(type_name(module) for module in subject.modules.values() if says("attention", type_name(module))),
    ]
    if says("sparse", *parts):
        profile.note("pattern", "sparse", "name")
    inputs = window_inputs(subject, subject.probe.seed)
    if profile.value("window") is False or not (profile.value("window") or says("local", *parts)):
        return subject
    if inputs is not None and profile.value("pattern") != "sparse":
        with suppress(Refused):
            inputs = made_causal(subject, inputs, routes(subject)[0]) if profile.value("causal") else inputs
            limited = [reach for reach in reaches(subject, inputs) if reach.limited]
            size = profile.value("window") or (limited[0].back + 1 if limited else 0)
            if (
                limited
                and not says("sliding", *parts)
                and limited[0].in_blocks(size)
                and not torch.equal(limited[0].reads, limited[0].band)
            ):
                profile.note("pattern", "blocks", "probed")
                profile.note("window", size, "probed")
            elif limited:
                profile.note("pattern", "window", "probed")
                profile.note("reach", min(reach.back for reach in limited), "probed")
    if profile.value("window"):
        profile.note("pattern", "window", "config")
    return subject
