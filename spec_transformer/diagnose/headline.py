"""One bug, one headline: which failure explains which."""

from fnmatch import fnmatch

from ..subject import Port
from .failure import Failure

_OUTPUTS = [
    "attention.matches-reference",
    "attention.permutation",
    "attention.reaches-all",
    "softmax.stable",
    "numerics.*",
]
_PATTERNS = [
    *_OUTPUTS,
    "mask.*",
    "causal.*",
    "cache.*",
    "batch.*",
    "mode.paths-agree",
    "grad.matches-numeric",
    "loss.*",
]
# Most specific first. A failure is folded under the first earlier one that can have caused it.
EXPLAINS: dict[str, list[str]] = {
    "mode.deterministic": ["*"],
    "residual.shape": ["*"],
    "norm.per-sample": ["*"],
    "attention.heads": ["*"],
    "softmax.rows-sum-to-one": [*_PATTERNS, "attention.*"],
    "attention.cross": [*_PATTERNS, "grad.*", "position.order-matters"],
    "ffn.position-wise": _PATTERNS,
    "position.relative": ["position.*", "cache.*", "numerics.*", "attention.scale"],
    "attention.scale": [*_OUTPUTS, "mask.zero-weight", "grad.matches-numeric"],
    "batch.independent": [*_PATTERNS, "position.*"],
    "causal.no-leak": [*_PATTERNS, "position.order-matters"],
    "mask.window": _PATTERNS,
    "mask.combines": _PATTERNS,
    "mask.zero-weight": _PATTERNS,
    "mask.padding-neutral": _PATTERNS,
    "mask.empty-row": ["grad.matches-numeric"],
    "causal.sees-past": _PATTERNS,
    "attention.reaches-all": _PATTERNS,
    "position.order-matters": ["position.*", "grad.*", "cache.*"],
    "position.sinusoid": ["position.*", *_PATTERNS],
    "causal.prefix": _PATTERNS,
    "attention.permutation": _PATTERNS,
    "attention.matches-reference": _PATTERNS,
    "softmax.stable": ["mask.*", "numerics.*"],
    "cache.matches-full": ["cache.*", "mask.combines"],
    "residual.skip-path": ["grad.*"],
    "norm.affine": ["norm.*", "grad.*"],
    "norm.statistics": ["numerics.*", "batch.*", "grad.matches-numeric"],
    "mode.inputs-untouched": ["numerics.layout", "grad.*"],
    "loss.shift": ["loss.*"],
    "grad.matches-numeric": ["grad.*", "numerics.layout"],
}


# Among failures that show only a NaN or a missing influence, these say the most.
CLEAREST = [
    "softmax.rows-sum-to-one",
    "softmax.stable",
    "attention.cross",
    "causal.no-leak",
    "causal.sees-past",
    "attention.reaches-all",
    "mask.padding-neutral",
]


def fold(failures: dict[str, Failure]) -> dict[str, str]:
    """Each failed check's headline, which may be that check itself. Headlines come before their followers."""

    def rank(id: str) -> tuple[bool, bool, int]:
        vague = _is_vague(failures[id])
        order = [*CLEAREST, *EXPLAINS] if vague else list(EXPLAINS)
        return not failures[id].violation.root, vague, order.index(id) if id in order else len(order)

    def explains(earlier: str, id: str) -> bool:
        listed = any(fnmatch(id, pattern) for pattern in EXPLAINS.get(earlier, []))
        changes_outputs = not earlier.startswith("grad.")
        return listed or failures[earlier].violation.root or (changes_outputs and _is_vague(failures[id]))

    headlines: dict[str, str] = {}
    for id in sorted(failures, key=rank):
        headlines[id] = next((headlines[earlier] for earlier in headlines if explains(earlier, id)), id)
    return headlines


def _is_vague(failure: Failure) -> bool:
    """Where causality comes from our own mask, any fault of the masking breaks it too."""
    by_our_mask = failure.check.id.startswith("causal.") and isinstance(failure.way, Port)
    return failure.violation.vague or by_our_mask
