"""Faults in how the parts of a layer or a model are joined."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .watch import Changes, Run, differ, watch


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
    zeros: Changes = dict.fromkeys(silenced, torch.zeros_like)
    bump: Changes = {bumped: lambda x: x + torch.randn_like(x)} if bumped else {}
    other = {name: x.flatten().roll(1).view(x.shape) for name, x in (shuffled or {}).items()}
    moves = differ(
        watch(model, partial(run, **other), zeros | bump)[step][operand], watch(model, run, zeros)[step][operand]
    )
    what = f"{'The result' if operand == -1 else f'Operand {operand}'} of {step}"
    return (
        f"{what} {'depends' if moves else 'does not depend'} on {bumped or ', '.join(other)}." if moves != due else None
    )


def passes_input_on(model: Any, run: Run, layer: str, silenced: list[str]) -> str | None:
    x, *_, out = watch(model, run, dict.fromkeys(silenced, torch.zeros_like))[layer]
    return f"With its sublayers silenced, the layer moves x by {(out - x).abs().max():.3g}." if differ(out, x) else None


def keeps_shape(model: Any, run: Run, layer: str) -> str | None:
    x, *_, out = watch(model, run)[layer]
    return f"{layer} turns {tuple(x.shape)} into {tuple(out.shape)}." if x.shape != out.shape else None


def output_has_shape(model: Any, run: Run, due: tuple[int | None, ...]) -> str | None:
    """None stands for any size."""
    shape = tuple(run().shape)
    fits = len(shape) == len(due) and all(size in (got, None) for got, size in zip(shape, due, strict=True))
    return None if fits else f"The output has the shape {shape}, not {due}."


def sublayer(model: Any, run: Run, entries: list[str], end: str) -> tuple[Run, Tensor]:
    """What lies from the input of the `entries` to the result of `end`, as a function of rows, and some rows."""
    like = watch(model, run)[entries[0]][0]

    def function(rows: Tensor) -> Tensor:
        given: Changes = {f"into {path}": lambda x: rows.view(like.shape).clone() for path in entries}
        return watch(model, run, given)[end][-1].reshape(len(rows), -1)

    return function, torch.randn_like(like).flatten(0, -2)


def position_wise(model: Any, run: Run, entries: list[str], end: str) -> str | None:
    feed_forward, x = sublayer(model, run, entries, end)
    out, other = feed_forward(x), feed_forward(torch.cat([x[:-1], 10 - x[-1:]]))
    if differ(other[:-1], out[:-1]) or not differ(other[-1], out[-1]):
        return "Changing one position of the feed-forward's input does not move that position alone."
    wrong = differ(feed_forward(x.roll(1, 0)), out.roll(1, 0))
    return "Reordering the feed-forward's input does more than reorder its output." if wrong else None


def nonlinear(model: Any, run: Run, entries: list[str], end: str) -> str | None:
    feed_forward, x = sublayer(model, run, entries, end)
    bends = differ((feed_forward(x) + feed_forward(-x / 2) * 2) / 3, feed_forward(0 * x))
    return None if bends else "The feed-forward is an affine map: f(x) + 2 f(-x / 2) = 3 f(0)."


def adds_sinusoids(model: Any, run: Run, shape: tuple[int, ...], time: int, base: float) -> str | None:
    added = (t for step, seen in watch(model, run).items() if "add " in step for t in seen[:2])
    table = next(t for t in added if t.shape == shape and t.abs().max() < 1.001)
    return gives_sinusoids(model, lambda: table, time, base)


def gives_sinusoids(model: Any, run: Run, time: int, base: float) -> str | None:
    """Rows are sorted before they are compared, so sines and cosines may be laid out in any way."""
    table = run().movedim(time, 0).cpu()
    table = table.reshape(len(table), -1, table.size(-1))[:, 0]
    half, errors = table.size(1) // 2, []
    for offset in range(3):
        for span in (half, half - 1):
            angles = (offset + torch.arange(len(table)))[:, None] * base ** (-torch.arange(half) / span)
            errors.append((table.sort().values - torch.cat([angles.sin(), angles.cos()], 1).sort().values).abs().max())
    return (
        f"The table is {min(errors):.3g} off the formula."
        if min(errors) > torch.finfo(table.dtype).eps ** 0.5
        else None
    )


def tables_count(model: Any, run: Run, names: list[str]) -> str | None:
    usual = run()
    for path, _, name in (name.rpartition(".") for name in names):
        if (table := getattr(model.get_submodule(path), name, None)) is None:
            return None
        table.data = table.data * 1.5 + torch.randn_like(table)
    return None if differ(run(), usual) else f"Changing {', '.join(names)} changes no output."


def stays_in_float32(model: Any, run: Run) -> str | None:
    halves = (torch.float16, torch.bfloat16)
    narrow = [step for step, seen in watch(model, run).items() if seen and seen[-1].dtype in halves]
    return f"In a float32 call, {narrow[0]} gives a tensor of 16 bits." if narrow else None
