"""Whether a target is meant to be causal. Intent comes from statements; a probe only fills the gaps."""

from dataclasses import replace

from ..data.names import role, says
from ..data.profile import Entry
from ..primitives.dependence import strengths
from ..primitives.probing import probe_inputs
from ..subject import Refused, Subject
from ..subject.modules import attributes, held, type_name
from ..subject.routes import always_causal, pairwise_ports
from .call.roles import Signature
from .signatures import entry_point

SEES_FUTURE = (
    "This language model sees future tokens, and nothing says whether it should. If it predicts the next token, that "
    "is a fault: run again with --causal. If not, say --declare causal=false."
)
FAINT = 0.01  # a future this much weaker than the past is a leak, not a design
LOPSIDED = 0.9  # and so is one of which this much less is read


def vet_causal_flag(subject: Subject) -> Subject:
    """In torch.nn's modules, and in code that wraps them, the flag only vouches for the mask that comes with it."""
    roles = dict(subject.convention.roles)
    flag = roles.pop("causal", None)
    if flag is None:
        return subject
    try:
        subject(replace(probe_inputs(subject), causal=True))
        if not str(getattr(entry_point(subject.obj), "__module__", "")).startswith("torch.nn.modules"):
            subject.profile.note("causal_flag", flag, "name")
            return subject
    except Refused as error:
        if not any(port.per_query for port in subject.ports):
            subject.problems["causal"] = f"setting `{flag}` raises {error}"
    return replace(subject.calling(roles=roles), facts={**subject.facts, "causal_hint": True})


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
    told_by_caller = bool(pairwise_ports(subject)) or subject.takes("causal")
    stated = _stated(subject, names)
    if stated is None and not told_by_caller:
        stated = _implied(subject, signature, names)
    if stated:
        profile.setdefault("causal", stated)
    if profile.stated("causal") and not told_by_caller:
        by_itself = profile.value("causal")  # there is no other way
    else:
        by_itself = _behaves_causally(subject)
    if profile.note("causal", by_itself, "probed"):
        profile.note("causal_by", _causal_by(subject, signature, by_itself), "probed")
        return []
    undecided = not (profile.stated("causal") or told_by_caller)
    return [SEES_FUTURE] if undecided and _predicts_tokens(subject) else []


def _causal_by(subject: Subject, signature: Signature, by_itself: bool) -> str:
    """Where nothing else can make it causal, it has to be so by itself."""
    if by_itself:
        return "itself"
    if subject.takes("causal"):
        return "flag"
    required = {p.name for p in signature.having("mask") if p.required}
    needs_mask = any(port.name in required for port in pairwise_ports(subject))
    return "mask" if needs_mask and not subject.facts.get("causal") else "itself"


def _predicts_tokens(subject: Subject) -> bool:
    if subject.pooled or not subject.stream.tokens:
        return False
    return subject(probe_inputs(subject)).size(-1) == subject.facts.get("vocabulary")


def _stated(subject: Subject, names: list[str]) -> Entry | None:
    if "causal" in subject.facts:
        return Entry(bool(subject.facts["causal"]), "config")
    return Entry(False, "name") if says("bidirectional", *names) else None


def _implied(subject: Subject, signature: Signature, names: list[str]) -> Entry | None:
    """What shows that a target is meant to be causal, when its caller cannot make it so."""
    modules = subject.modules.values()
    flags = [
        value
        for module in modules
        for name, value in attributes(module).items()
        if role("constructor", name) == "causal"
    ]
    if any(value is True for value in flags):
        return Entry(True, "config")
    named = says("causal", *names) and not says("not_causal", *names)
    holds_mask = any(
        says("causal_table", *held(module)) or says("causal_part", type_name(module)) for module in modules
    )
    translates = subject.needs_memory and subject.stream.tokens and not subject.pooled
    decodes = subject.kind == "model" and signature.having("cache")
    return Entry(True, "name") if named or (holds_mask and not flags) or translates or decodes else None


def _behaves_causally(subject: Subject) -> bool:
    """Causal, or so nearly that it must be meant to be: it reads the past unlike the future."""
    if subject.pooled:
        return False
    try:
        seen = strengths(subject, subject.draw(replace(subject.probe, batch=1))).amax(0)
    except Refused:
        seen = strengths(subject, probe_inputs(subject)).amax(0)
    past, future = seen.tril(-1), seen.triu(1)
    if not seen.isfinite().all() or not (past + future).any():
        return False
    faint = future.max() <= FAINT * past.max()
    return bool(faint or future.count_nonzero() < LOPSIDED * past.count_nonzero() or not past.any())
