"""What a user asks for: targets, and the options of one run."""

from dataclasses import dataclass, field
from typing import Any, Literal

Effort = Literal["quick", "standard", "deep"]
EFFORTS: tuple[Effort, ...] = ("quick", "standard", "deep")
DTYPES = ("float32", "float64", "bfloat16", "float16")
TIMEOUT = 120  # seconds for one target
LONG_TIMEOUT = 900  # for one that may download, or is checked in depth


@dataclass(frozen=True)
class Target:
    """One thing to check, and what is known about it beforehand."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)  # for its constructor or config
    declared: dict[str, Any] = field(default_factory=dict)  # profile entries that the user states
    pinned: dict[str, Any] = field(default_factory=dict)  # profile entries that a baseline states
    waivers: dict[str, str] = field(default_factory=dict)  # check id -> why it may fail


@dataclass(frozen=True)
class Contents:
    """What a bare file or module stands for, as names of targets."""

    targets: list[str]
    left_out: list[str]  # they compute an attention, no target uses them, and they are not called unless named


@dataclass(frozen=True)
class Options:
    """How to run the checks."""

    only: tuple[str, ...] = ()  # check ids or areas; empty means all
    dtype: str | None = None  # None means float32, or the widest type that the target accepts
    device: str | None = None  # None means the CPU, or wherever a live object lies
    seed: int = 0
    case: str | None = None  # run this one case and draw none
    effort: Effort = "standard"
    pretrained: bool = False
    trust_remote_code: bool = False
    maps: bool = False  # record attention maps for the HTML report
    scripts: bool = False  # write a standalone script for each headline failure
