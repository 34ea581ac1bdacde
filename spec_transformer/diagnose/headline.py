"""One bug, one headline: which failure explains which."""

from fnmatch import fnmatch

# Most specific first. A failure is folded under the first earlier one that can have caused it.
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
EXPLAINS: dict[str, list[str]] = {
    "mode.deterministic": ["*"],
    "residual.shape": ["*"],
    "norm.per-sample": ["*"],
    "attention.heads": ["*"],
    "softmax.rows-sum-to-one": [*_PATTERNS, "attention.*"],
    "attention.cross": [*_PATTERNS, "grad.*", "position.order-matters"],
    "ffn.position-wise": _PATTERNS,
    "attention.scale": [*_OUTPUTS, "mask.zero-weight", "grad.matches-numeric"],
    "position.relative": ["position.*", "cache.*", "numerics.*"],
    "batch.independent": [*_PATTERNS, "position.*"],
    "causal.no-leak": _PATTERNS,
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
    "norm.statistics": ["numerics.*", "grad.matches-numeric"],
    "mode.inputs-untouched": ["numerics.layout", "grad.*"],
    "loss.shift": ["loss.*"],
    "grad.matches-numeric": ["grad.*", "numerics.layout"],
}


def fold(failed: list[str], roots: list[str]) -> dict[str, str]:
    """Each failed check's headline; the empty string for a headline itself. A root explains everything."""
    order = [*roots, *EXPLAINS]
    follows: dict[str, str] = {}
    for id in sorted(failed, key=lambda id: order.index(id) if id in order else len(order)):
        explaining = (e for e in follows if e in roots or any(fnmatch(id, pattern) for pattern in EXPLAINS.get(e, [])))
        earlier = next(explaining, "")
        follows[id] = follows.get(earlier) or earlier
    return follows
