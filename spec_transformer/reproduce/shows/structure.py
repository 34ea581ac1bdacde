"""Faults in how the parts of a layer or a model are joined."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .basics import Run, differ, shuffle
from .watch import RESULT, Changes, watch


def follows(
    model: Any,
    run: Run,
    step: str,
    operand: int,
    due: bool = True,
    shuffled: dict[str, Tensor] | None = None,
    bumped: str = "",
    silenced: Sequence[str] = (),
) -> str | None:
    """Whether a tensor moves when arguments are shuffled or a step's result is bumped, with some steps silenced."""
    silence: Changes = dict.fromkeys(silenced, torch.zeros_like)
    bump: Changes = {bumped: lambda x: x + torch.randn_like(x)} if bumped else {}
    arguments = shuffle(shuffled or {})
    changed = watch(model, partial(run, **arguments), silence | bump)[step][operand]
    usual = watch(model, run, silence)[step][operand]
    if differ(changed, usual) == due:
        return None
    tensor = "The result" if operand == RESULT else f"Operand {operand}"
    depends = "does not depend" if due else "depends"
    return f"{tensor} of {step} {depends} on {bumped or ', '.join(arguments)}."


def passes_input_on(model: Any, run: Run, layer: str, silenced: list[str]) -> str | None:
    x, *_, out = watch(model, run, dict.fromkeys(silenced, torch.zeros_like))[layer]
    if differ(out, x):
        return f"With its sublayers silenced, the layer moves x by {(out - x).abs().max():.3g}."
    return None


def keeps_shape(model: Any, run: Run, layer: str) -> str | None:
    x, *_, out = watch(model, run)[layer]
    if x.shape != out.shape:
        return f"{layer} turns {tuple(x.shape)} into {tuple(out.shape)}."
    return None


def output_has_shape(model: Any, run: Run, due: tuple[int | None, ...]) -> str | None:
    """None stands for any size."""
    shape = tuple(run().shape)
    if len(shape) != len(due) or any(size not in (got, None) for got, size in zip(shape, due, strict=True)):
        return f"The output has the shape {shape}, not {due}."
    return None


def sublayer(model: Any, run: Run, entries: list[str], end: str) -> tuple[Run, Tensor]:
    """What lies from the input of the `entries` to the result of `end`, as a function of rows, and some random rows."""
    usual_input = watch(model, run)[entries[0]][0]

    def function(rows: Tensor) -> Tensor:
        feed: Changes = {f"into {path}": lambda x: rows.view(usual_input.shape).clone() for path in entries}
        return watch(model, run, feed)[end][RESULT].reshape(len(rows), -1)

    return function, torch.randn_like(usual_input).flatten(0, -2)


def position_wise(model: Any, run: Run, entries: list[str], end: str) -> str | None:
    feed_forward, x = sublayer(model, run, entries, end)
    out = feed_forward(x)
    last_changed = feed_forward(torch.cat([x[:-1], 10 - x[-1:]]))
    if differ(last_changed[:-1], out[:-1]) or not differ(last_changed[-1], out[-1]):
        return "Changing one position of the feed-forward's input does not move that position alone."
    if differ(feed_forward(x.roll(1, 0)), out.roll(1, 0)):
        return "Reordering the feed-forward's input does more than reorder its output."
    return None


def nonlinear(model: Any, run: Run, entries: list[str], end: str) -> str | None:
    feed_forward, x = sublayer(model, run, entries, end)
    if not differ((feed_forward(x) + 2 * feed_forward(-x / 2)) / 3, feed_forward(0 * x)):
        return "The feed-forward is an affine map: f(x) + 2 f(-x / 2) = 3 f(0)."
    return None
