"""Steps that compute values, and the shortest straight-line code that gives some of them."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .preamble import Preamble

LINE_WIDTH = 112
LONGEST_INLINE = 70  # characters; a longer expression gets a variable


@dataclass(frozen=True)
class Reference:
    """A class or a function, which the script must import or define if it comes to name it."""

    thing: Any


# Source text in pieces. Most of what is recorded never reaches a script, so costly text is given as a function.
Code = list["str | Step | Reference | Callable[[], str]"]


@dataclass(eq=False)
class Step:
    """An expression, or a statement, that may use earlier steps."""

    code: Code
    name: str = ""  # a step with a name is never merged into the one that uses it
    before: Code = field(default_factory=list)  # lines that go first; the last may open a `with`
    live: bool = False  # it depends on the target
    drawn: bool = False  # it depends on random floats
    void: bool = False  # it is run for its effect
    effects: list["Step"] = field(default_factory=list)  # later steps that change its value
    same_as: "Step | None" = None  # what it is a mere copy or view of
    was_written_to: Callable[[], bool] = lambda: False
    index: int = field(default_factory=itertools.count().__next__)  # steps are numbered as they are made

    @property
    def stable(self) -> bool:
        return not (self.effects or self.was_written_to())

    @property
    def original(self) -> "Step":
        """The step that a script can use in place of this one, so that needless copies are left out."""
        if self.same_as and self.stable and self.same_as.stable:
            return self.same_as.original
        return self

    @property
    def operands(self) -> list["Step"]:
        return [piece.original for piece in (*self.before, *self.code) if isinstance(piece, Step)]


def joined(items: Iterable[Code]) -> Code:
    """The items, with commas between them."""
    code: Code = []
    for item in items:
        code += [", ", *item] if code else item
    return code


def listing(wanted: list[Step], preamble: Preamble) -> str:
    """Code for the wanted steps and for all that they rest on. What it refers to is added to the preamble."""
    steps = _needed(wanted)
    uses = Counter(operand for step in steps for operand in step.operands)
    texts: dict[Step, str] = {}  # a step's variable, or its expression if it has none
    names_taken: Counter[str] = Counter()
    lines = []
    for step in steps:
        text = _write(step.code, texts, preamble)
        if uses[step] == 1 and len(text) <= LONGEST_INLINE and _can_move(step):
            texts[step] = text
            continue
        if not step.void:
            texts[step] = _new_variable(step.name or "t", names_taken)
            text = f"{texts[step]} = {text}"
        lines.append(_write(step.before, texts, preamble) + text)
    return "\n".join(lines)


def _needed(wanted: list[Step]) -> list[Step]:
    """The wanted steps, their operands, and whatever changes one of those in time to matter, in order."""
    last = max(step.index for step in wanted)
    needed: set[Step] = set()
    todo = list(wanted)
    while todo:
        step = todo.pop()
        if step not in needed:
            needed.add(step)
            todo += step.operands
            todo += [effect for effect in step.effects if effect.index <= last]
    return sorted(needed, key=lambda step: step.index)


def _can_move(step: Step) -> bool:
    """Whether it gives the same value when it is computed later, inside the step that uses it."""
    return not (step.name or step.void) and all(each.stable for each in (step, *step.operands))


def _new_variable(name: str, taken: Counter[str]) -> str:
    taken[name] += 1
    return name if taken[name] == 1 else f"{name}_{taken[name]}"


def _write(code: Code, texts: dict[Step, str], preamble: Preamble) -> str:
    text = ""
    for piece in code:
        match piece:
            case str():
                text += piece
            case Step():
                text += texts[piece.original]
            case Reference(thing):
                text += preamble.refer(thing)
            case _:
                text += piece()
    return text
