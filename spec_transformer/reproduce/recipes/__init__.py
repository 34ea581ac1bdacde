"""Which function of `shows` states a check's failure, and with what arguments.

A recipe may offer several. Each must hold for correct code; the first that fails on the target is used.
"""

from collections.abc import Callable, Iterator

from . import attention, calls, positions, structure, training
from .attention import wrong_pair
from .scene import Scene, Show

RECIPES: dict[str, Callable[[Scene], Iterator[Show]]] = {
    "softmax.rows-sum-to-one": attention.row_sums,
    "softmax.stable": attention.large_scores,
    "attention.scale": attention.scale,
    "attention.matches-reference": attention.softmax,
    "attention.heads": attention.heads,
    "attention.cross": structure.cross_attention,
    "mask.zero-weight": attention.hidden_keys,
    "mask.window": attention.pattern,
    "causal.sees-past": attention.pattern,
    "call.no-crash": calls.crash,
    "residual.shape": structure.shape,
    "residual.skip-path": structure.skips,
    "ffn.position-wise": structure.position_wise,
    "ffn.nonlinear": structure.nonlinear,
    "norm.statistics": calls.statistics,
    "norm.affine": calls.gain_and_shift,
    "position.order-matters": positions.tables,
    "position.sinusoid": positions.sinusoid,
    "position.relative": positions.rotation,
    "mode.deterministic": calls.earlier_output,
    "mode.inputs-untouched": calls.arguments,
    "grad.matches-numeric": training.gradients,
    "grad.reaches-parameters": training.parameters,
    "numerics.precision": calls.precision,
    "loss.shift": training.loss,
}

__all__ = ["RECIPES", "Scene", "Show", "wrong_pair"]
