"""Running a failed check again on a tape, on which each call of the target is a single step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..primitives.violation import Violation
from ..subject import Subject
from ..subject.caches import items
from ..subject.convention import leaves
from ..subject.modules import held, join
from ..subject.subject import Call
from .listing import Code, Step, joined, literal
from .source import Preamble
from .tape import MOST_NUMBERS, Tape


@dataclass
class Taped:
    """One call of the target."""

    call: Call
    model: Step
    arguments: dict[str, Code]
    step: Step

    def written(self, arguments: dict[str, Code]) -> Code:
        """The call, with these expressions as its arguments."""
        convention = self.call.subject.convention
        args, kwargs = convention.split(arguments)
        named = ([f"{name}=", *code] for name, code in kwargs.items())
        return [self.model, f".{convention.method}" * bool(convention.method), "(", *joined([*args, *named]), ")"]


def _tensors(subject: Subject) -> dict[str, Tensor]:
    return {join(path, name): t for path, module in subject.modules.items() for name, t in held(module).items()}


def _unwritable() -> str:
    raise LookupError("the check has changed the target in a way that the tape does not show")


@dataclass
class Spy:
    """Stands in for an object, and reports each call of a method as `note(name, args, kwargs, result)`."""

    _obj: Any
    _note: Callable[[str, Any, Any, Any], object]

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._obj, name)

        @wraps(method)
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            self._note(name, args, kwargs, result)
            return result

        return noted if callable(method) else method


class Rerun:
    def __init__(self, subject: Subject, preamble: Preamble, test: Callable[[Subject], object]) -> None:
        self.subject, self.tape = subject, Tape(preamble)
        self.calls: list[Taped] = []
        self.violation: Violation | None = None
        self._models: dict[int, Step] = {}
        self._held: list[Any] = []
        self._initial = {name: tensor.detach().clone() for name, tensor in _tensors(subject.fresh()).items()}
        watched = replace(subject.fresh(), contexts=(self._calling,))
        if protocol := subject.cache:
            reset = protocol.reset and partial(self._through_spy, protocol.reset)
            watched = replace(
                watched, cache=replace(protocol, reset=reset, new=partial(self._through_spy, protocol.new))
            )
        try:
            with self.tape:
                test(watched)
        except Violation as violation:
            self.violation = violation

    def history(self, last: int) -> list[Step]:
        """The plain calls up to this step of the tape."""
        return [c.step for c in self.calls if c.step.index <= last and len(c.call.subject.contexts) == 1]

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """The tape must not be there while the target runs: any mode turns torch's fast paths off."""
        self.tape.__exit__(None, None, None)
        try:
            yield
        finally:
            self.tape.__enter__()

    def _model(self, obj: Any, dtype: torch.dtype) -> Step:
        if id(obj) not in self._models:
            text = "build()" + f".get_submodule({self.subject.path!r})" * bool(self.subject.path)
            if isinstance(obj, nn.Module):
                text += ".train()" * obj.training + f".to({dtype})" * (dtype != self.subject.dtype)
            self._models[id(obj)] = Step([text], "model", live=True)
            self._held.append(obj)
        return self._models[id(obj)]

    @contextmanager
    def _calling(self, call: Call) -> Iterator[None]:
        with self._paused():
            arguments = {name: self._argument(name, value) for name, value in call.arguments.items()}
            model, managers = self._model(call.subject.obj, call.subject.dtype), self._managers(call)
            taped = Taped(call, model, arguments, Step([], "out", live=True))
            taped.step.code = taped.written(arguments)
            taped.step.before = self._settings(call, model)
            taped.step.before += ["with ", *joined(managers), ":\n    "] if managers else []
            self.calls.append(taped)
            state = torch.get_rng_state()
            yield
            if not torch.equal(state, torch.get_rng_state()):
                taped.step.before.insert(0, f"torch.manual_seed({call.seed})\n")
            self._returned(call.raw, taped.step)

    def _settings(self, call: Call, model: Step) -> Code:
        """Lines that set the weights which the check has set. A call after any other change cannot be written out."""
        lines: Code = []
        used = model.effects or any(taped.model is model for taped in self.calls)
        for name, tensor in _tensors(call.subject).items():
            old = self._initial.get(name, tensor)
            if old.dtype != tensor.dtype or (used and not isinstance(tensor, nn.Parameter)) or torch.equal(old, tensor):
                continue
            small = isinstance(tensor, nn.Parameter) and tensor.numel() <= MOST_NUMBERS
            lines += [model, f".get_parameter({name!r}).copy_({literal(tensor)})\n"] if small else [_unwritable]
        return lines

    def _argument(self, name: str, value: Any) -> Code:
        """A cache that is filled in place has to be one object in the script too."""
        if not self.tape.step_of(value) and not isinstance(value, Tensor | int | float | str | None):
            self.tape.know(value, Step(self.tape.code(value), name))
        code = self.tape.code(value)
        if isinstance(step := code[0], Step) and not step.plain.live:
            step.plain.name = name
        return code

    def _managers(self, call: Call) -> list[Code]:
        """What the check wraps the call in: gradients, a mode of torch's, or hooks."""
        found: list[Code] = [["torch.enable_grad()"]] * call.grad
        model = self._model(call.subject.obj, call.subject.dtype)
        for context in call.subject.contexts[1:]:
            if isinstance(manager := context(call), TorchFunctionMode):
                found.append([*self.tape.code(type(manager)), "()"])
                continue
            own = {key for module in call.subject.modules.values() for key in module._forward_hooks}
            with manager:
                found += [
                    [model, f".get_submodule({path!r}).register_forward_hook(", *self.tape.code(hook), ")"]
                    for path, module in call.subject.modules.items()
                    for key, hook in module._forward_hooks.items()
                    if key not in own
                ]
        return found

    def _returned(self, raw: Any, step: Step) -> None:
        top = {f"[{key!r}]" if hasattr(raw, "__getitem__") else f".{key}": item for key, item in items(raw).items()}
        for path, value in [*top.items(), *leaves(raw)]:
            if not isinstance(value, int | float | str | None) and not self.tape.step_of(value):
                self.tape.know(value, Step([step, path], live=True, same_as=None if path else step))

    def _through_spy(self, function: Callable[[Any, int], Any], obj: Any, batch: int) -> Any:
        """Make or reset a cache, and note which of the target's methods that calls."""
        model, tape = self._model(obj, self.subject.dtype), self.tape

        def note(name: str, args: Any, kwargs: Any, result: Any) -> None:
            step = Step([model, f".{name}", *tape.arguments(args, kwargs)], "cache", void=result is None)
            model.effects.append(step if result is None else tape.know(result, step))

        with self._paused():
            return function(Spy(obj, note), batch)
