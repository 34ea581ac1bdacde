"""The Subject: a target behind one canonical call, so that no check knows any library's habits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.profile import Profile
from .convention import Convention, leaves
from .inputs import Inputs, Stream, spread
from .masks import Port
from .modules import duplicate, walk

if TYPE_CHECKING:
    from .caches import Protocol

T = TypeVar("T")
Context = Callable[["Call"], AbstractContextManager[Any]]


class Refused(Exception):
    """The target raised an exception."""


class Misshapen(Refused):
    """The target returned something without the batch and length that it was given."""


def misshapen(arguments: Mapping[str, Any], raw: Any) -> Misshapen:
    given, got = (
        [tuple(t.shape) for _, t in leaves(held) if isinstance(t, Tensor)] for held in (list(arguments.values()), raw)
    )
    return Misshapen(f"an input of shape {given[0] if given else '()'} gave {got[0] if got else repr(raw)[:80]}")


@dataclass(frozen=True)
class Lengths:
    """The lengths that a target accepts."""

    least: int = 1
    most: int = 1 << 20
    step: int = 1

    def nearest(self, length: int) -> int:
        return max(self.least, min(-(-length // self.step), self.most // self.step) * self.step)

    def __contains__(self, length: int) -> bool:
        return self.nearest(length) == length


@dataclass
class Call:
    """One call as the target saw it."""

    subject: "Subject"
    inputs: Inputs
    arguments: dict[str, Any]
    seed: int = 0
    grad: bool = False
    raw: Any = None
    seen: Tensor | None = None  # set by a context that watches an inner part, in place of the output

    @property
    def out(self) -> Tensor:
        out = self.seen if self.seen is not None else self.subject.convention.read(self.raw, self.inputs)
        if out is None:
            raise misshapen(self.arguments, self.raw)
        return out


@dataclass(frozen=True, eq=False)
class Subject:
    obj: Any
    convention: Convention
    profile: Profile
    stream: Stream
    probe: Case  # sizes that it accepts, no two alike
    pristine: Any = None  # a copy that was never called
    memory: Stream | None = None  # the second sequence, if it takes one
    needs_memory: bool = False
    headed: bool = False  # inputs are (B, T, H, D)
    fixed: Mapping[str, int] = field(default_factory=dict)  # case fields that it accepts one value for
    lengths: Lengths = Lengths()
    memory_lengths: Lengths = Lengths()
    ports: tuple[Port, ...] = ()
    cache: "Protocol | None" = None
    facts: Mapping[str, Any] = field(default_factory=dict)  # what its constructor and attributes say, by role
    problems: dict[str, str] = field(default_factory=dict)  # area -> why its checks apply and cannot be run
    dtype: torch.dtype = torch.float32
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    path: str = ""  # where it lies in the target, if it is a part
    contexts: tuple[Context, ...] = ()
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def kind(self) -> str:
        return self.profile.value("kind")

    @property
    def pooled(self) -> bool:
        return self.profile.value("output") == "pooled"

    @property
    def bare(self) -> bool:
        """Whether it is attention and nothing more, so that given a memory it does not mix its own positions."""
        return self.kind.startswith("attention")

    @property
    def modules(self) -> dict[str, nn.Module]:
        return self.once("modules", lambda: walk(self.obj))

    def once(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def fit(self, case: Case) -> Case:
        """The nearest case that the target accepts."""
        length = self.lengths.nearest(case.length)
        memory = self.memory_lengths.nearest(case.memory or length) if case.memory or self.needs_memory else 0
        sizes = {"length": length, "memory": memory if self.memory else 0, "split": max(1, min(case.split, length - 1))}
        return replace(case, **{**sizes, **({} if self.headed else {"heads": 1, "width": Case.width}), **self.fixed})

    def draw(self, case: Case, cross: bool = False) -> Inputs:
        """Random inputs. A memory is drawn where it is needed, or where `cross` asks for it and there can be one."""
        cross = self.memory is not None and (cross or self.needs_memory)
        generator = torch.Generator().manual_seed(case.seed)

        def sequence(stream: Stream, length: int) -> Tensor:
            features = (*([case.heads] if self.headed else []), stream.width or case.width)
            return self.place(stream.draw((case.batch, length, *features), generator))

        inputs = Inputs(sequence(self.stream, case.length), cross=cross)
        if self.memory is not None and cross:
            inputs = replace(
                inputs, keys=sequence(self.memory, case.memory or self.memory_lengths.nearest(case.length))
            )
        if self.kind == "attention-function":
            keys = inputs.keys if inputs.keys is not None else sequence(self.stream, case.length)
            inputs = replace(inputs, keys=keys, values=sequence(self.stream, keys.size(1)))
        return inputs

    def place(self, x: Tensor) -> Tensor:
        return x.to(self.device, self.dtype if x.is_floating_point() else x.dtype)

    def redraw(self, inputs: Inputs, where: Tensor, memory: bool = False, seed: int = 0) -> Inputs:
        """The inputs with other content at the positions `where`, a mask over (B, T)."""
        stream = self.memory if memory and self.memory else self.stream
        generator = torch.Generator().manual_seed(seed + 0x5EED0000)
        return inputs.map(lambda t: torch.where(spread(where, t), stream.other_than(t, generator), t), memory)

    def prepare(self, inputs: Inputs, seed: int = 0, grad: bool = False) -> Call:
        with refusals():
            return Call(self, inputs, self.convention.arguments(inputs, self.dtype), seed, grad)

    def make(self, call: Call) -> Call:
        """Every call starts from the seed that it names, so stray randomness shows in one check and not in all."""
        args, kwargs = self.convention.split(call.arguments)
        function = getattr(self.obj, self.convention.method) if self.convention.method else self.obj
        torch.default_generator.manual_seed(call.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(call.seed)
        with refusals(), torch.set_grad_enabled(call.grad), ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context(call))
            call.raw = function(*args, **kwargs)
        return call

    def run(self, inputs: Inputs, seed: int = 0, grad: bool = False) -> Call:
        return self.make(self.prepare(inputs, seed, grad))

    def __call__(self, inputs: Inputs) -> Tensor:
        """The canonical output, in memory of its own: a target may hand out a buffer that it writes to again."""
        return self.run(inputs).out.detach().clone()

    def under(self, context: Context) -> "Subject":
        return replace(self, contexts=(*self.contexts, context))

    def fresh(self, training: bool = False) -> "Subject":
        """A copy that was never called."""
        obj = duplicate(self.pristine) if self.pristine is not None else self.obj
        if training and isinstance(obj, nn.Module):
            obj.train()
        return replace(self, obj=obj)

    def training(self) -> "Subject":
        return self.once("training", lambda: self.fresh(training=True))

    def cast(self, dtype: torch.dtype) -> "Subject":
        """A copy that computes in another dtype."""

        def make() -> Subject:
            pristine = convert(duplicate(self.pristine, share_weights=False), dtype, self.device)
            return replace(
                self, obj=self.obj if pristine is None else duplicate(pristine), pristine=pristine, dtype=dtype
            )

        return self if dtype == self.dtype else self.once(dtype, make)


def convert(obj: T, dtype: torch.dtype, device: torch.device) -> T:
    """Move an object's modules in place. Complex tables keep their dtype, as they do under `Module.half`."""
    for module in walk(obj).values():
        module._apply(lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype), recurse=False)
    return obj


@contextmanager
def refusals() -> Iterator[None]:
    """Turn whatever the target's code raises into `Refused`."""
    try:
        yield
    except (Refused, MemoryError):
        raise
    except Exception as error:
        message = str(error).strip().splitlines()
        raise Refused(type(error).__name__ + (f": {message[0][:300]}" if message else "")) from error
