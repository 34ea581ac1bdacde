"""Other builds of a target, each with one constructor flag flipped. Real bugs sit behind such flags."""

from dataclasses import replace

from ..data.names import role, says, words
from ..data.request import Options, Target
from ..data.results import Result
from ..discover.construct import Built

CAUSAL_AREAS = ("causal", "mask", "cache")
# A flag whose name has this trait of names.toml turns the invariant off on purpose.
SWITCHES_OFF = {
    "attention.scale": "scale_switch",
    "residual.skip-path": "skip_switch",
    "grad.reaches-parameters": "sharing_switch",
    "position.order-matters": "position_switch",
}


def flips(built: Built, target: Target, options: Options) -> dict[str, bool]:
    """Deep effort flips each boolean argument of the constructor, and standard effort turns its causal flag on."""
    flipped = {name: not value for name, value in built.flags.items() if name not in target.arguments}
    causal = {name: True for name, value in flipped.items() if value and role("constructor", name) == "causal"}
    return {"quick": {}, "standard": causal, "deep": flipped}[options.effort]


def flipped_request(target: Target, options: Options, flag: str, value: bool) -> tuple[Target, Options]:
    """A declaration about what the flag changes, such as `causal` for `is_causal`, does not hold for that build."""
    about = words(flag).split()
    declared = {key: entry for key, entry in target.declared.items() if key.partition("_")[0] not in about}
    other = replace(target, arguments={**target.arguments, flag: value}, declared=declared, pinned={})
    only = options.only or (() if options.effort == "deep" else CAUSAL_AREAS)
    return other, replace(options, effort="standard", only=only)


def merged(first: Result, other: Result, flag: str, value: bool) -> Result:
    """The first build's result, with what a flipped one adds to it."""
    switch = SWITCHES_OFF.get(other.follows or other.id)
    if switch and says(switch, flag):
        return first
    if other.status == "fail" and first.status != "fail":
        return replace(other, arguments={flag: value})
    if other.status == "pass" and first.status in ("pass", "skip"):
        return replace(other, cases=first.cases + other.cases)
    return first
