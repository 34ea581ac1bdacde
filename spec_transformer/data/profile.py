"""A profile: how to call a target and what it is meant to do, each entry with its origin."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from .catalogue import select
from .errors import NoVerdict, unknown

Origin = Literal["declared", "known", "name", "config", "code", "probed"]
KINDS = ("attention-function", "attention-module", "norm", "position", "layer", "model")
MASK_MEANINGS = ("true=keep", "true=hide", "1=keep", "1=hide", "additive", "lengths")
TYPE_NAMES = {bool: "yes or no", int: "a whole number", float: "a number", str: "text"}
PATTERNS = ("full", "window", "blocks", "sparse")
RESIDUALS = ("pre-norm", "post-norm", "plain", "normalised", "none")


@dataclass(frozen=True)
class Entry:
    value: Any
    origin: Origin


class Profile(dict[str, Entry]):
    """Entries by key. The first statement of a key stands, so declarations go in before probes."""

    def value(self, key: str, default: Any = None) -> Any:
        return self[key].value if key in self else default

    def note(self, key: str, value: Any, origin: Origin) -> Any:
        """Record a value unless the key has one, and return the value that stands."""
        return self.setdefault(key, Entry(value, origin)).value

    def stated(self, key: str) -> bool:
        """Whether the entry expresses intent and is no mere observation."""
        return key in self and self[key].origin != "probed"


@dataclass(frozen=True)
class Key:
    """One entry that a profile can hold. `accepts` lists literal values and types."""

    meaning: str
    accepts: tuple[Any, ...]
    convention: bool = True  # a baseline pins it

    @property
    def takes(self) -> str:
        """What it accepts, in words."""
        return ", ".join(TYPE_NAMES.get(option, option) for option in self.accepts)


KEYS: dict[str, Key] = {
    "kind": Key("what the target is", KINDS),
    "method": Key("the method to call, where it is not the object itself", (str,), convention=False),
    "input": Key("what the first argument holds", ("tokens", "features", "image")),
    "layout": Key("the input's axes: B batch, T time, H heads, D features, as in BTD, TBD, BHTD or (BH)TD", (str,)),
    "output": Key(
        "one result per position, one per sample, or the last position's logits", ("sequence", "pooled", "last")
    ),
    "width": Key("the input's number of features", (int,), convention=False),
    "causal": Key("whether no position may see a later one", (bool,)),
    "causal_by": Key("what makes it causal: itself, a flag in the call, or the mask given", ("itself", "flag", "mask")),
    "causal_flag": Key("the argument that makes a call causal; it is checked on and off", (str,), convention=False),
    "mask": Key("what mask.PARAMETER means by its values; `unused` if it is no mask", (*MASK_MEANINGS, "unused")),
    "mask_shape": Key("the axes of mask_shape.PARAMETER: B, H, Q queries, K keys, 1; several joined by +", (str,)),
    "pad_id": Key("the token that the target masks by itself, or false", (int, bool)),
    "window": Key("the sliding window's size as the target is given it, or false", (int, bool), convention=False),
    "reach": Key("how many positions back a query sees through the window", (int,)),
    "pattern": Key("which allowed keys a query reads: all, a sliding window, blocks, or a sparse choice", PATTERNS),
    "weights": Key("whether attention weights are a softmax over the keys", ("softmax", "other")),
    "scale": Key("the factor on q.k: 1/sqrt(d_head), 1/d_head, a number, or free", ("sqrt", "1/d", "free", float)),
    "soft_cap": Key("the bound to which tanh squeezes the scores", (float,), convention=False),
    "grouped": Key("whether keys and values may have fewer heads than queries", (bool,), convention=False),
    "variants": Key("valid departures from the paper that were seen", (str,), convention=False),
    "position": Key("the position signal", ("none", "sinusoid", "learned", "rotary", "bias", "other")),
    "base": Key("the base of the sinusoid's or rotation's wavelengths, or free", ("free", float), convention=False),
    "returns": Key("what a position module returns", ("sum", "table", "rotated", "angles", "bias"), convention=False),
    "tables": Key("the form of the rotary tables that the target is given", (str,), convention=False),
    "norm": Key("the statistics that norms use", ("layer", "rms", "cosine", "mixed", "other")),
    "residual": Key("where norms sit; `normalised` if the skip carries norm(x), `none` if there is no skip", RESIDUALS),
    "shared_layers": Key("whether layers of a stack share their weights", (bool,)),
    "unused": Key("parameters that are unused on purpose, as patterns joined by +", (str,), convention=False),
    "cache": Key("how the cache is driven, or false to leave it alone", (str, bool), convention=False),
    "loss_shift": Key("how far the loss shifts its labels: 1, or 0 if the caller has shifted them", (int,)),
    "ignored_label": Key("the label that the loss leaves out", (int,)),
    "exempt": Key(
        "exempt.CHECK gives the reason why that check's sentence is not meant to hold", (str,), convention=False
    ),
    "lengths": Key("the lengths that the target accepts", (str,), convention=False),
    "dtype": Key("the dtype that was used, where float32 is refused", (str,), convention=False),
    "products": Key("the precision of a kernel's products in float32", ("float32", "tf32"), convention=False),
    "head_widths": Key("the head sizes that a kernel accepts", (str,), convention=False),
    "device": Key("the device that was used, where the CPU is refused", (str,), convention=False),
    "untried": Key("optional parameters that no check passes", (str,), convention=False),
    "refuses": Key("cases that the target answered with an exception", (str,), convention=False),
}


def parse_declaration(key: str, value: Any) -> Any:
    """Validate a declaration from the command line (text) or from a file (typed), and return its value."""
    spec = KEYS.get(key.partition(".")[0])
    if spec is None:
        raise unknown("profile entry", key, KEYS)
    if key.startswith("exempt"):
        select([key.partition(".")[2]])
    if isinstance(value, str) and value not in spec.accepts and spec.accepts != (str,):
        value = _typed(value)
    if float in spec.accepts and type(value) is int:
        value = float(value)
    if type(value) in spec.accepts or (isinstance(value, str) and value in spec.accepts):
        return value
    raise NoVerdict(f"{key} cannot be {value!r}. It takes: {spec.takes}.")


def _typed(text: str) -> Any:
    try:
        return json.loads({"yes": "true", "no": "false"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


def conventions(profile: Profile) -> dict[str, Any]:
    """The entries that a baseline holds a target to."""
    kept = {key: KEYS.get(key.partition(".")[0]) for key in profile}
    return {key: profile[key].value for key, spec in kept.items() if spec and spec.convention}
