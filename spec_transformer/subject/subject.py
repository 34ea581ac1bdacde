"""The Subject: a target behind one canonical call, so that no check knows any library's habits."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from ..data.case import Case
from ..data.profile import Profile
from .convention import Convention
from .copies import convert, duplicate
from .coverage import covered
from .inputs import Inputs, Stream, spread
from .masks import Port
from .modules import inside, walk
from .refusals import Misshapen, refusals
from .tables import tables_among

if TYPE_CHECKING:
    from .caches import Protocol

T = TypeVar("T")
Context = Callable[["Call"], AbstractContextManager[Any]]
REDRAW_SEED = 0x5EED0000  # far from the seeds of cases, so that redrawn content is unlike any drawn


@dataclass(frozen=True)
class Lengths:
    """The lengths that a target accepts."""

    least: int = 1
    most: int = 1 << 20
    step: int = 1

    @property
    def fixed(self) -> bool:
        return self.least == self.most

    def nearest(self, length: int) -> int:
        """The next accepted length from this one up, or the longest."""
        steps = min(math.ceil(length / self.step), self.most // self.step)
        return max(self.least, steps * self.step)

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
    raw: Any = None  # what the target returned
    seen: Tensor | None = None  # set by a context that watches an inner part, in place of the output

    def bound(self) -> Callable[[], Any]:
        """The target with these arguments, and nothing around it."""
        obj, convention = self.subject.obj, self.subject.convention
        args, kwargs = convention.split(self.arguments)
        return partial(getattr(obj, convention.method) if convention.method else obj, *args, **kwargs)

    @property
    def sort(self) -> tuple[Any, ...]:
        """All that a code path usually depends on. JAX compiles for each shape, too slowly to be followed each time."""
        subject, inputs = self.subject, self.inputs
        shapes = () if subject.facts.get("copies_inputs") else [tensor.shape for tensor in inputs.tensors().values()]
        masks = [(port, bool(allowed.all()), bool(allowed.any(-1).all())) for port, allowed in inputs.masks.items()]
        mode = self.grad, getattr(subject.obj, "training", False), subject.dtype, inputs.offset, inputs.causal
        return type(subject.obj), subject.path, *self.arguments, *shapes, *masks, *mode

    @property
    def out(self) -> Tensor:
        """The canonical output."""
        out = self.seen if self.seen is not None else self.subject.convention.read(self.raw, self.inputs)
        if out is None:
            raise Misshapen.of(self.arguments, self.raw)
        return out


@dataclass(frozen=True, eq=False)
class Subject:
    """A target, with all that discovery has found out about calling it."""

    obj: Any
    convention: Convention
    profile: Profile
    stream: Stream  # what its own sequence holds
    probe: Case  # sizes that it accepts, no two alike, so that an axis can be told by its size
    pristine: Any = None  # a copy that was never called
    memory: Stream | None = None  # the second sequence, if it takes one
    needs_memory: bool = False
    headed: bool = False  # inputs are (B, T, H, D)
    fixed: Mapping[str, int] = field(default_factory=dict)  # case fields that it accepts one value for
    lengths: Lengths = Lengths()
    memory_lengths: Lengths = Lengths()
    head_widths: tuple[int, ...] = ()  # the only ones that it accepts, in ascending order
    ports: tuple[Port, ...] = ()  # the ways to hide keys from it
    cache: "Protocol | None" = None
    facts: dict[str, Any] = field(default_factory=dict)  # see discover/facts.py
    problems: dict[str, str] = field(default_factory=dict)  # area -> why its checks apply and cannot be run
    dtype: torch.dtype = torch.float32
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    path: str = ""  # where it lies in the target, if it is a part
    contexts: tuple[Context, ...] = ()  # entered around each call
    set_aside: set[str] = field(default_factory=set)  # parts that the check in hand has failed already
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    # What it is

    @property
    def kind(self) -> str:
        return self.profile.value("kind")

    @property
    def bare(self) -> bool:
        """Whether it is attention and nothing more, so that given a memory it does not mix its own positions."""
        return self.kind.startswith("attention")

    @property
    def layered(self) -> bool:
        return self.kind in ("layer", "model")

    @property
    def pooled(self) -> bool:
        """Whether it returns one result per sample, not one per position."""
        return self.profile.value("output") in ("pooled", "last")

    @property
    def last_only(self) -> bool:
        """Whether that one result is the logits of the last position, as in code that is written to generate."""
        return self.profile.value("output") == "last"

    @property
    def tf32(self) -> bool:
        """Whether a kernel rounds the float32 operands of its products to TF32."""
        return self.dtype == torch.float32 and self.profile.value("products") == "tf32"

    @property
    def precision(self) -> torch.dtype:
        """The dtype whose rounding its results show. TF32 has the 10 bits of float16."""
        return torch.float16 if self.tf32 else self.dtype

    @property
    def half(self) -> bool:
        """Whether its results have the rounding of 16 bits."""
        return self.precision.itemsize < 4

    @property
    def given_our_tables(self) -> bool:
        """Whether it takes its rotary angles from us, not from code of its own."""
        return any(table.ours for table in tables_among(self.convention.suppliers).values())

    @property
    def modules(self) -> dict[str, nn.Module]:
        return self.once("modules", lambda: walk(self.obj))

    def takes(self, role: str) -> bool:
        """Whether its call has a parameter with this role."""
        return role in self.convention.roles

    def stated_of(self, part: str | None, key: str, default: Any = None) -> Any:
        """A profile entry, as it holds for the part at this path. A known variant covers its library's modules only."""
        entry = self.profile.get(key)
        if entry and entry.origin == "known" and part is not None and "known_parts" in self.facts:
            return entry.value if any(inside(part, known) for known in self.facts["known_parts"]) else default
        return self.profile.value(key, default)

    def lengths_of(self, memory: bool) -> Lengths:
        return self.memory_lengths if memory else self.lengths

    def once(self, key: Any, make: Callable[[], T]) -> T:
        """What `make` returns, kept for as long as this subject."""
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    # Inputs for it

    def fit(self, case: Case) -> Case:
        """The nearest case that the target accepts."""
        length, memory = self.lengths.nearest(case.length), 0
        if self.memory and (case.memory or self.needs_memory):
            memory = self.memory_lengths.nearest(case.memory or length)
        case = replace(case, length=length, memory=memory, split=max(1, min(case.split, length - 1)))
        if not self.headed:
            case = replace(case, heads=Case.heads, width=Case.width)
        if self.head_widths:
            wide_enough = (width for width in self.head_widths if width >= case.width)
            case = replace(case, width=next(wide_enough, self.head_widths[-1]))
        return replace(case, **self.fixed)

    def draw(self, case: Case, cross: bool = False) -> Inputs:
        """Random inputs. A memory is drawn where it is needed, or where `cross` asks for it and there can be one."""
        generator = torch.Generator().manual_seed(case.seed)
        heads = (case.heads,) if self.headed else ()

        def sequence(stream: Stream, length: int) -> Tensor:
            return self.place(stream.draw((case.batch, length, *heads, stream.width or case.width), generator))

        inputs = Inputs(sequence(self.stream, case.length))
        if self.memory is not None and (cross or self.needs_memory):
            length = case.memory or self.memory_lengths.nearest(case.length)
            inputs = replace(inputs, keys=sequence(self.memory, length), cross=True)
        if self.kind == "attention-function":
            keys = inputs.keys if inputs.keys is not None else sequence(self.stream, case.length)
            inputs = replace(inputs, keys=keys, values=sequence(self.stream, keys.size(1)))
        return inputs

    def alone(self, inputs: Inputs, sample: int) -> Inputs:
        """One sample without the others, repeated if the target takes only one batch size."""
        return inputs.samples([sample] * self.fixed.get("batch", 1))

    def place(self, x: Tensor) -> Tensor:
        return x.to(self.device, self.dtype if x.is_floating_point() else x.dtype)

    def redraw(self, inputs: Inputs, where: Tensor, memory: bool = False, seed: int = 0) -> Inputs:
        """The inputs with other content at the positions `where`, a mask over (B, T)."""
        stream = self.memory if memory and self.memory else self.stream
        generator = torch.Generator().manual_seed(REDRAW_SEED + seed)
        return inputs.map(lambda t: torch.where(spread(where, t), stream.other_than(t, generator), t), memory)

    # Calling it

    def prepare(self, inputs: Inputs, seed: int = 0, grad: bool = False) -> Call:
        """A call with its arguments, not yet made."""
        with refusals():
            return Call(self, inputs, self.convention.arguments(inputs, self.dtype), seed, grad)

    def make(self, call: Call) -> Call:
        """Every call starts from the seed that it names, so stray randomness shows in one check and not in all."""
        torch.default_generator.manual_seed(call.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(call.seed)
        with refusals(), torch.set_grad_enabled(call.grad), ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context(call))
            bound = call.bound()
            with covered(call.arguments, call.sort):
                call.raw = bound()
        return call

    def run(self, inputs: Inputs, seed: int = 0, grad: bool = False) -> Call:
        return self.make(self.prepare(inputs, seed, grad))

    def __call__(self, inputs: Inputs) -> Tensor:
        """The canonical output, in memory of its own: a target may hand out a buffer that it writes to again."""
        return self.run(inputs).out.detach().clone()

    # Variations of it

    def under(self, context: Context) -> "Subject":
        return replace(self, contexts=(*self.contexts, context))

    def calling(self, **changes: Any) -> "Subject":
        """With these fields of its convention changed."""
        return replace(self, convention=replace(self.convention, **changes))

    def supplying(self, suppliers: Mapping[str, Any]) -> "Subject":
        """With these suppliers added to its convention."""
        return self.calling(suppliers={**self.convention.suppliers, **suppliers})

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
            obj = self.obj if pristine is None else duplicate(pristine)
            return replace(self, obj=obj, pristine=pristine, dtype=dtype)

        return self if dtype == self.dtype else self.once(dtype, make)
