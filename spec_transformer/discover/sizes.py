"""The sizes and other values with which targets are built."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sizes:
    """Small, and such that no two of width, heads, head width and their roots coincide and hide a wrong scale."""

    width: int = 96
    heads: int = 4
    kv_heads: int = 2
    ff: int = 160
    depth: int = 2
    vocab: int = 101
    length: int = 160
    window: int = 4
    batch: int = 8
    classes: int = 6
    experts: int = 4
    top_k: int = 2
    latents: int = 10
    image: int = 12
    patch: int = 4
    dropout: float = 0.1
    device: str | None = None  # where a run asks for one
    own_head_width: int | None = None  # where that is not width / heads

    @property
    def head_width(self) -> int:
        return self.own_head_width or self.width // self.heads


# For a parameter that has no default, by role.
USUAL: dict[str, Any] = {
    "pad": 0,
    "special": 1,
    "ignore": -100,
    "eps": 1e-5,
    "base": 10000.0,
    "stretch": None,
    "soft_cap": 30.0,
    "causal": True,
    "batch_first": True,
    "index": 0,
    "colours": 3,
    "ratio": 2,
    "activation": "relu",
    "bias": True,
    "flag": False,
}


def usual_scale(parameter: str, head_width: int) -> float:
    """A temperature divides the scores, and a scale multiplies them."""
    return head_width ** (0.5 if "temp" in parameter else -0.5)


def is_fact(role: str, value: Any) -> bool:
    """Whether the value can be what its name suggests: two roles are flags, and the others numbers."""
    return isinstance(value, int | float) and isinstance(value, bool) == (role in ("causal", "batch_first"))
