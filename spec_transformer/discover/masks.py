"""Finding the forms in which each mask parameter hides keys.

Every sample gets the same mask here. That finds the convention even where masks land on the wrong sample, and
leaves that fault to the checks.
"""

import inspect
import itertools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.names import role, says
from ..primitives.dependence import movement
from ..primitives.probing import traced
from ..subject import Inputs, Port, Slot, Subject
from ..subject.masks import ENCODER_SHAPES, KEY_SHAPES, PAIR_SHAPES
from .roles import Signature
from .search import alike, attempt, distance
from .signatures import entry_point, takes_any

MOST_GUESSES = 2  # optional parameters of unknown meaning that are tried as masks


@dataclass(frozen=True)
class Trial:
    port: Port
    hides: bool  # what it hides loses most of its influence, and what it keeps does not
    neutral: bool  # hiding nothing changes nothing
    acts: bool
    exact: bool  # neutral to the last digits

    @property
    def good(self) -> bool:
        return self.hides and self.neutral

    @property
    def masks_something(self) -> bool:
        """Booleans that change nothing when they hide nothing, and something otherwise, are a mask by any name."""
        return self.neutral and self.acts and self.port.slots[0].meaning.startswith("true")

    @property
    def rank(self) -> tuple[bool, ...]:
        return self.good, self.neutral and self.acts, self.hides, self.neutral


class Prober:
    """Tries ports on one of the two sequences."""

    def __init__(self, subject: Subject, memory: bool) -> None:
        self.subject, self.memory = subject, memory
        self.inputs = subject.draw(subject.probe, cross=memory)
        self.keys = self.inputs.length_of(memory)
        self.plain = subject(self.inputs)
        self.trials: dict[Port, Trial | None] = {}

    def __call__(self, port: Port) -> Trial | None:
        if port not in self.trials:
            self.trials[port] = self._try(port)
        return self.trials[port]

    def _moved(self, inputs: Inputs, before: Tensor, key: int, keep: Tensor) -> float:
        """How far one key moves the other real positions."""
        where = (torch.arange(self.keys) == key).expand(inputs.batch, -1)
        after = attempt(self.subject, self.subject.redraw(inputs, where, self.memory))
        if after is None or after.shape != before.shape:
            return torch.inf
        moved = movement(before, after).cpu()
        return (moved if self.memory or self.subject.pooled else moved[keep & ~where]).max().item()

    def _try(self, port: Port) -> Trial | None:
        subject, inputs = self.subject, self.inputs
        everything = torch.ones(inputs.batch, self.keys, dtype=torch.bool)
        hidden = self.keys - 1 if port.right_only or port.pad_id is not None else min(2, self.keys - 1)
        keep = everything & (torch.arange(self.keys) != hidden)
        masked = inputs.masked(port, keep)
        idle = attempt(subject, inputs.masked(port, everything))
        out = attempt(subject, masked) if idle is not None else None
        if idle is None or out is None:
            return None
        required = any(slot.name in subject.convention.fillers for slot in port.slots)
        neutral = alike(idle, self.plain) or (required and bool(idle.isfinite().all()))
        if not neutral and port.per_query and not self.memory and not _must_combine(subject, port):
            replacing = replace(port, replaces_causal=True)
            causal = attempt(subject, inputs.masked(replacing, everything))
            if causal is not None and alike(causal, self.plain):
                return self._try(replacing)
        usual = self._moved(inputs.masked(port, everything), idle, hidden, keep)
        leak, kept = self._moved(masked, out, hidden, keep), self._moved(masked, out, 0, keep)
        hides = leak <= usual / 20 < torch.inf and 0 < kept < torch.inf and (usual > 0 or port.right_only)
        exact = distance(idle, self.plain) <= 64 * torch.finfo(subject.dtype).eps
        return Trial(port, hides, neutral, not alike(out, idle), exact)


def _must_combine(subject: Subject, port: Port) -> bool:
    return subject.facts.get("causal") is True or says("padding", port.name)


def find_masks(subject: Subject, signature: Signature) -> Subject:
    profile = subject.profile
    named = [p.name for p in signature.having("mask") if profile.value(f"mask.{p.name}") != "unused"]
    guessed = [p.name for p in signature.having("bias")] + _keyword_masks(subject, named)
    unnamed = [p.name for p in signature.having(None) if p.default is None][: 0 if named else MOST_GUESSES]
    stated = [
        key.partition(".")[2] for key, entry in profile.items() if key.startswith("mask.") and entry.value != "unused"
    ]
    named += [name for name in stated if name not in named]
    probers = [Prober(subject, memory) for memory in (False, True) if not memory or subject.memory]
    if subject.needs_memory and subject.bare:
        probers = probers[1:]
    found = {name: _search(subject, name, probers) for name in [*named, *guessed, *unnamed]}
    named += [name for name in unnamed if name not in named and any(trial.masks_something for trial in found[name])]
    ports: list[Port] = []
    for trials in found.values():
        ports += [trial.port for trial in trials if trial.good]
    failing = [name for name in named if not any(trial.good for trial in found[name])]
    for port in _joint(failing, probers[-1]) if subject.needs_memory and len(failing) > 1 else []:
        ports.append(port)
        failing = [name for name in failing if name not in {slot.name for slot in port.slots}]
    for name in failing:
        if not found[name] and "heads" in subject.facts:  # a wrong broadcast runs only where sizes coincide
            lucky = replace(subject, probe=replace(subject.probe, batch=subject.facts["heads"]))
            found[name] = _search(subject, name, [Prober(lucky, probers[0].memory)])
        if found[name]:
            ports.append(found[name][0].port)
        elif not (says("source", name) and subject.memory is None and len(named) > 1):
            subject.problems["mask"] = (
                f"`{name}` raised an exception on every form of mask. Give its form with --declare "
                f"mask_shape.{name}=SHAPE, or say --declare mask.{name}=unused"
            )
    ports += _pad_ports(subject, ports)
    for name in dict.fromkeys(slot.name for port in ports for slot in port.slots):
        slots = [slot for port in ports for slot in port.slots if slot.name == name]
        profile.note(f"mask.{name}", slots[0].meaning, "probed")
        profile.note(f"mask_shape.{name}", "+".join(dict.fromkeys(slot.shape for slot in slots)), "probed")
    first = {slot.name: (slot, port.memory) for port in reversed(ports) for slot in port.slots}
    fillers = {name: first.get(name, filler) for name, filler in subject.convention.fillers.items()}
    return replace(subject, ports=tuple(ports), convention=replace(subject.convention, fillers=fillers))


def _meanings(subject: Subject, name: str) -> list[str]:
    if f"mask.{name}" in subject.profile:
        return [subject.profile.value(f"mask.{name}")]
    if says("lengths", name):
        return ["lengths"]
    booleans = ["true=hide", "true=keep"] if says("padding", name) else ["true=keep", "true=hide"]
    return ["additive"] if role("call", name) == "bias" else [*booleans, "additive", "1=keep", "1=hide"]


def _search(subject: Subject, name: str, probers: list[Prober]) -> list[Trial]:
    """The good trials: one shape over keys and one over pairs, per sequence. Failing that, the one nearest to good."""
    stated = subject.profile.value(f"mask_shape.{name}", "").split("+")
    families = [[shape] for shape in stated if shape] or [list(KEY_SHAPES), list(PAIR_SHAPES)]
    meanings = _meanings(subject, name)
    if not stated[0] and not says("padding", name) and says("own", name):
        families.reverse()
    if meanings == ["lengths"]:
        families = [["BK"]]
    if len(probers) > 1 and not subject.bare and says("source", name) != says("own", name):
        probers = [probers[says("source", name)]]
    good: list[Trial] = []
    tried: list[Trial] = []
    for prober in probers:
        for shapes in families:
            if says("padding", name) and not stated[0] and any(t.port.memory == prober.memory for t in good):
                break
            for shape, meaning in itertools.product(shapes, [good[0].port.slots[0].meaning] if good else meanings):
                trial = prober(Port((Slot(name, shape, meaning),), prober.memory))
                tried += [trial] if trial else []
                if trial and trial.good:
                    good.append(trial)
                    break
    if not good:
        return [max(tried, key=lambda trial: trial.rank)] if tried else []
    good += [trial for trial in tried if stated[0] and trial.hides and not trial.good]
    if any(trial.port.replaces_causal for trial in good):
        good = [trial for trial in good if trial.port.per_query]
    slot, prober = good[-1].port.slots[0], next(p for p in probers if p.memory == good[-1].port.memory)
    additive = prober(replace(good[-1].port, slots=(replace(slot, meaning="additive"),)))
    if "(BH)" in slot.shape and (shared := prober(replace(good[-1].port, slots=(replace(slot, shape="QK"),)))):
        good += [shared] * shared.good
    return good + ([additive] if additive and additive.good and additive.exact and additive not in good else [])


def _joint(names: list[str], prober: Prober) -> list[Port]:
    """Masks that hide the source only together: one for the encoder, one for the attention over its output."""
    ports: list[Port] = []
    for pair in itertools.combinations(names, 2):
        if says("padding", pair[0]) != says("padding", pair[1]) or any(says("own", name) for name in pair):
            continue
        shapes = [("BK", "BK"), ("B11K", "B11K"), ("B1K", "B1K")]
        shapes += [both for s in ENCODER_SHAPES for both in ((s, s.replace("S", "Q")), (s.replace("S", "Q"), s))]
        for (first, second), meaning in itertools.product(shapes, _meanings(prober.subject, pair[0])):
            trial = prober(Port((Slot(pair[0], first, meaning), Slot(pair[1], second, meaning)), memory=True))
            if trial and trial.good:
                ports.append(trial.port)
                break
    return ports


def _keyword_masks(subject: Subject, named: list[str]) -> list[str]:
    """Masks that `**kwargs` may hide: those that its code spells out, or else the usual names."""
    function = entry_point(subject.obj, subject.convention.method)
    if named or not takes_any(function):
        return []
    constants = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_consts", ())
    spelt = [
        word for word in constants if isinstance(word, str) and word.isidentifier() and role("call", word) == "mask"
    ]
    return spelt or ["mask"]


def _compared_id(subject: Subject, role: str) -> int | None:
    """The id that a sequence's tokens are compared with, on the way to the output or to a mask that is then lost."""
    trace = traced(subject)
    outputs = [node for node in trace.returned if node.value.ndim] if trace else []
    for node in trace.nodes if trace else []:
        if node.name in ("eq", "ne", "gt") and len(node.args) > 1 and type(token := node.args[1]) is int and token >= 0:
            tokens = node.parents[0]
            lost = token == subject.facts.get("pad") and "labels" not in subject.convention.roles
            used = any(node.bit & out.ancestors for out in outputs)
            if (
                tokens.sources == {role}
                and not tokens.value.is_floating_point()
                and not tokens.learned
                and (used or lost)
            ):
                return token
    return None


def _pad_ports(subject: Subject, ports: list[Port]) -> list[Port]:
    """A target that compares its tokens with one id, and takes no padding mask for them, means to mask that id."""
    stated, found = subject.profile.value("pad_id"), []
    for memory, stream in ((False, subject.stream), (True, subject.memory)):
        masked = any(port.memory == memory and port.per_sample for port in ports)
        if stated is not False and stream and stream.tokens and not masked:
            pad = _compared_id(subject, "keys" if memory else "x")
            if type(stated) is int and (pad is not None or memory or not subject.needs_memory):
                pad = stated
            if pad is not None:
                subject.profile.note("pad_id", pad, "probed")
                found.append(Port((), memory, pad))
    return found
