"""Running a failed check again on a tape, on which each call of the target is a single step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..primitives.violation import Violation
from ..subject import Subject
from ..subject.modules import held, join
from ..subject.nested import items, leaves
from ..subject.subject import Call
from .listing import Code, Reference, Step, joined
from .spy import Spy
from .tape import Tape
from .values import MOST_NUMBERS, Values, call_brackets, literal

Test = Callable[[Subject], object]  # a check on one case
Scalar = int | float | str | None


@dataclass
class TapedCall:
    """One call of the target, with code for what it is called on and with."""

    call: Call
    model: Step
    arguments: dict[str, Code]
    step: Step

    def written(self, arguments: dict[str, Code]) -> Code:
        """The call, with these expressions as its arguments."""
        convention = self.call.subject.convention
        method = f".{convention.method}" if convention.method else ""
        return [self.model, method, *call_brackets(*convention.split(arguments))]


class Rerun:
    """Runs the test when it is made. It then holds the calls, the violation, and the step behind each value."""

    def __init__(self, subject: Subject, test: Test) -> None:
        self.values = Values()
        self.calls: list[TapedCall] = []
        self.violation: Violation | None = None
        self._subject = subject
        self._tape = Tape(self.values)
        self._models = Values()  # a step for each copy of the target that the check calls
        self._initial = {name: tensor.detach().clone() for name, tensor in _tensors(subject.fresh()).items()}
        watched = self._watched(subject.fresh())
        try:
            with self._tape:
                test(watched)
        except Violation as violation:
            self.violation = violation

    @property
    def plain_calls(self) -> list[TapedCall]:
        """The calls that the check made with no hook or mode of its own."""
        return [taped for taped in self.calls if len(taped.call.subject.contexts) == 1]

    def _watched(self, subject: Subject) -> Subject:
        """The subject, made to report its calls and whatever is done to make or reset its cache."""
        cache = subject.cache
        if cache:
            reset = partial(self._cache_action, cache.reset) if cache.reset else None
            cache = replace(cache, new=partial(self._cache_action, cache.new), reset=reset)
        return replace(subject, contexts=(self._calling,), cache=cache)

    @contextmanager
    def _calling(self, call: Call) -> Iterator[None]:
        with self._tape.paused():
            arguments = {name: self._argument(name, value) for name, value in call.arguments.items()}
            model = self._model(call.subject.obj, call.subject.dtype)
            with_line = self._with_line(call, model)
            step = Step([], "out", before=self._weights_set(call, model) + with_line, live=True)
            taped = TapedCall(call, model, arguments, step)
            step.code = taped.written(arguments)
            self.calls.append(taped)
            random_state = torch.get_rng_state()
            yield
            if not torch.equal(random_state, torch.get_rng_state()):
                step.before.insert(0, f"torch.manual_seed({call.seed})\n")
            self._remember_result(call.raw, step)

    def _argument(self, name: str, value: Any) -> Code:
        """An argument gets a variable of its own name: a cache that is filled in place must stay one object."""
        if not self.values.step_of(value) and not isinstance(value, Tensor | Scalar):
            self.values.remember(value, Step(self.values.code(value), name))
        code = self.values.code(value)
        if isinstance(step := code[0], Step) and not step.original.live:
            step.original.name = name
        return code

    def _model(self, obj: Any, dtype: torch.dtype) -> Step:
        if step := self._models.step_of(obj):
            return step
        text = "build()"
        if self._subject.path:
            text += f".get_submodule({self._subject.path!r})"
        if isinstance(obj, nn.Module) and obj.training:
            text += ".train()"
        if isinstance(obj, nn.Module) and dtype != self._subject.dtype:
            text += f".to({dtype})"
        return self._models.remember(obj, Step([text], "model", live=True))

    def _weights_set(self, call: Call, model: Step) -> Code:
        """Lines that set the weights which the check has set. A call after any other change cannot be written out."""
        used_before = bool(model.effects) or any(taped.model is model for taped in self.calls)
        lines: Code = []
        for name, tensor in _tensors(call.subject).items():
            is_weight = isinstance(tensor, nn.Parameter)
            if used_before and not is_weight:  # the target's own state, which the earlier calls will bring about
                continue
            initial = self._initial.get(name, tensor)
            if initial.dtype != tensor.dtype or torch.equal(initial, tensor):
                continue
            if is_weight and tensor.numel() <= MOST_NUMBERS:
                lines += [model, f".get_parameter({name!r}).copy_({literal(tensor)})\n"]
            else:
                lines.append(_unwritable)
        return lines

    def _with_line(self, call: Call, model: Step) -> Code:
        """A `with` for whatever the check wraps the call in: gradients, a mode of torch's, or hooks."""
        managers: list[Code] = [["torch.enable_grad()"]] if call.grad else []
        for context in call.subject.contexts[1:]:  # the first is our own
            manager = context(call)
            if isinstance(manager, TorchFunctionMode):
                managers.append([Reference(type(manager)), "()"])
                continue
            own_hooks = _forward_hooks(call.subject)
            with manager:
                added = [entry for key, entry in _forward_hooks(call.subject).items() if key not in own_hooks]
            for path, hook in added:
                register = f".get_submodule({path!r}).register_forward_hook("
                managers.append([model, register, *self.values.code(hook), ")"])
        return ["with ", *joined(managers), ":\n    "] if managers else []

    def _remember_result(self, raw: Any, step: Step) -> None:
        """Each item of the result, such as a cache, and each tensor in it, is a subscript of the call's step."""
        subscript = "[{!r}]" if hasattr(raw, "__getitem__") else ".{}"
        top_level = [(subscript.format(key), item) for key, item in items(raw).items()]
        for path, value in [*top_level, *leaves(raw)]:
            if not isinstance(value, Scalar) and not self.values.step_of(value):
                self.values.remember(value, Step([step, path], live=True, same_as=None if path else step))

    def _cache_action(self, action: Callable[[Any, int], Any], obj: Any, batch: int) -> Any:
        """Make or reset a cache, and note which of the target's methods that calls."""
        model = self._model(obj, self._subject.dtype)

        def note(method: str, args: Any, kwargs: Any, result: Any) -> None:
            step = Step([model, f".{method}", *self.values.arguments(args, kwargs)], "cache", void=result is None)
            model.effects.append(step)
            if result is not None:
                self.values.remember(result, step)

        with self._tape.paused():
            return action(Spy(obj, note), batch)


def _tensors(subject: Subject) -> dict[str, Tensor]:
    """Every parameter, buffer and plain tensor of the target, by path."""
    return {
        join(path, name): tensor for path, module in subject.modules.items() for name, tensor in held(module).items()
    }


def _forward_hooks(subject: Subject) -> dict[int, tuple[str, Callable[..., Any]]]:
    """Each hook with its module's path, by torch's key for it."""
    return {
        key: (path, hook) for path, module in subject.modules.items() for key, hook in module._forward_hooks.items()
    }


def _unwritable() -> str:
    raise LookupError("the check has changed the target in a way that the tape does not show")
