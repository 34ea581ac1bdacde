"""Whether a target is meant to be causal. Intent comes from statements; a probe only fills the gaps."""

from contextlib import suppress
from dataclasses import replace

from ..data.names import says
from ..data.profile import Entry
from ..primitives.dependence import strengths
from ..primitives.draws import per_position
from ..primitives.probing import predicts_tokens, probe_inputs
from ..primitives.violation import Inapplicable, Untestable
from ..subject import Refused, Subject
from ..subject.modules import held, type_name
from ..subject.routes import always_causal, pairwise_ports
from .call.caches import shows_cache
from .call.roles import Signature
from .intent import builds_causal_mask, causal_flags, generating_method, says_bidirectional, scores_next_token
from .signatures import entry_point

SEES_FUTURE = (
    "This language model sees future tokens, and nothing says whether it should. If it predicts the next token, that "
    "is a fault: say --declare causal=yes to have it placed. If it is bidirectional, say --declare causal=no."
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
    stated, notes = _stated(subject, names), []
    if stated is None and not told_by_caller:
        stated = _implied(subject, signature, names)
    if stated:
        profile.setdefault("causal", stated)

    if profile.stated("causal") and not told_by_caller:
        by_itself = profile.value("causal")  # there is no other way
    else:
        by_itself = _behaves_causally(subject)
    if not (by_itself or profile.stated("causal")) and predicts_tokens(subject):
        if evidence := _evidence_of_causality(subject, signature, told_by_caller):
            profile.note("causal", True, "code")
            notes.append(f"It is held to be causal, since {evidence}. If it is not, say --declare causal=no.")
        elif not (told_by_caller or subject.last_only or says_bidirectional(subject, names)):
            subject.problems["causal"] = SEES_FUTURE
    if profile.note("causal", by_itself, "probed"):
        profile.note("causal_by", _causal_by(subject, signature, by_itself), "probed")
    return notes


def _evidence_of_causality(subject: Subject, signature: Signature, told_by_caller: bool) -> str | None:
    """Why a language model that sees the future is not meant to.

    Its loss and its `generate` prove nothing if a caller can pass the mask. Nor does `generate` if only the last
    position is predicted, since that has no future.
    """
    if builds_causal_mask(subject):
        return "it builds a causal mask"
    if told_by_caller:
        return None
    if shows_cache(subject, signature):
        return "it keeps a KV cache"
    if scores_next_token(subject):
        return "its loss scores the next token"
    method = None if subject.last_only else generating_method(subject)
    return f"`{method}` predicts one token after another" if method else None


def _causal_by(subject: Subject, signature: Signature, by_itself: bool) -> str:
    """Where nothing else can make it causal, it has to be so by itself."""
    if by_itself:
        return "itself"
    if subject.takes("causal"):
        return "flag"
    required = {p.name for p in signature.having("mask") if p.required}
    needs_mask = any(port.name in required for port in pairwise_ports(subject))
    return "mask" if needs_mask and not subject.facts.get("causal") else "itself"


def _stated(subject: Subject, names: list[str]) -> Entry | None:
    if "causal" in subject.facts:
        return Entry(bool(subject.facts["causal"]), "config")
    return Entry(False, "name") if says("bidirectional", *names) else None


def _implied(subject: Subject, signature: Signature, names: list[str]) -> Entry | None:
    """What shows that a target is meant to be causal, when its caller cannot make it so."""
    modules = subject.modules.values()
    flags = causal_flags(subject)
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
    if subject.last_only:
        with suppress(Inapplicable, Untestable):
            subject = per_position(subject)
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
