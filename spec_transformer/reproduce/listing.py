"""Steps that compute values, and the shortest straight-line code that gives some of them."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

Code = list["str | Step | Callable[[], str]"]  # text that is costly, or needs an import, is made only if it is used
LONGEST_INLINE = 70
_clock = itertools.count()


@dataclass(eq=False)
class Step:
    code: Code
    name: str = ""  # a step with a name is never merged into the one that uses it
    before: Code = field(default_factory=list)  # lines that go first; the last may open a `with`
    live: bool = False  # it depends on the target
    drawn: bool = False  # it depends on random floats
    void: bool = False  # it is run for its effect
    effects: list["Step"] = field(default_factory=list)  # later steps that change its value
    same_as: "Step | None" = None  # what it is a mere copy or view of
    changed: Callable[[], bool] = bool  # whether it has been written to
    index: int = field(default_factory=lambda: next(_clock))

    @property
    def stable(self) -> bool:
        return not (self.effects or self.changed())

    @property
    def plain(self) -> "Step":
        return self.same_as.plain if self.same_as and self.stable and self.same_as.stable else self

    @property
    def operands(self) -> list["Step"]:
        return [part.plain for part in (*self.before, *self.code) if isinstance(part, Step)]


def joined(items: Iterable[Code]) -> Code:
    return [part for i, item in enumerate(items) for part in [", "] * bool(i) + item]


def listing(wanted: list[Step]) -> str:
    """Code for the wanted steps and for all that they rest on."""
    last, needed, todo = max(step.index for step in wanted), set(), list(wanted)
    while todo:
        if (step := todo.pop()) not in needed:
            needed.add(step)
            todo += [*step.operands, *(effect for effect in step.effects if effect.index <= last)]
    uses = Counter(operand for step in needed for operand in step.operands)
    texts: dict[Step, str] = {}
    taken: Counter[str] = Counter()

    def write(code: Code) -> str:
        return "".join(p if isinstance(p, str) else texts[p.plain] if isinstance(p, Step) else p() for p in code)

    lines = []
    for step in sorted(needed, key=lambda step: step.index):
        text, before = write(step.code), write(step.before)
        movable = step.stable and all(operand.stable for operand in step.operands)
        if movable and not (step.name or step.void) and uses[step] == 1 and len(text) <= LONGEST_INLINE:
            texts[step] = text
            continue
        if not step.void:
            name = step.name or "t"
            taken[name] += 1
            texts[step] = name + f"_{taken[name]}" * (taken[name] > 1)
            text = f"{texts[step]} = {text}"
        lines.append(before + text)
    return "\n".join(lines)


def literal(tensor: Tensor) -> str:
    """Exact in the tensor's own dtype."""
    options = f", dtype={tensor.dtype}" * (tensor.dtype not in (torch.float32, torch.int64, torch.bool))
    options += f", device={str(tensor.device)!r}" * (tensor.device.type != "cpu")
    if tensor.numel() > 1 and tensor.is_floating_point() and (tensor == tensor.flatten()[0]).all():
        return f"torch.full({tuple(tensor.shape)}, {number(tensor.flatten()[0].item())}{options})"
    values = str(tensor.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")
    if len(values) > 90:
        values = "\n" + textwrap.indent(textwrap.fill(values, 110), "    ")
    return f"torch.tensor({values}{options})"


def number(value: float) -> str:
    return repr(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
