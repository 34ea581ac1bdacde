"""A user's target as a workload. Arguments are made before each call, so that only the target itself is measured."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from ..data.bench import LONGEST, Mode
from ..data.case import Case
from ..data.request import Options, Target
from ..discover.prepare import prepare
from ..discover.sizes import Sizes
from ..subject.caches import Decoder
from ..subject.convention import float_tensors
from ..subject.inputs import Inputs
from ..subject.modules import duplicate, weights
from ..subject.routes import made_causal, routes
from ..subject.subject import Call, Subject
from .device import Setting
from .kernels import WINDOW
from .protocol import Ended
from .standard import HEAD_WIDTH, head_count
from .workload import Step, Workload, inference, training

# Narrow enough for attention to dominate within the budget. `length` is the least context that is built.
CPU_SIZES = Sizes(width=128, heads=4, kv_heads=2, ff=512, vocab=256, length=4096, window=WINDOW, dropout=0.0)
CUDA_SIZES = replace(CPU_SIZES, width=1024, heads=16, kv_heads=4, ff=4096)
DECODING_MEMORY = 128  # the length of the second sequence while decoding; in other modes it is as long as the first


def target_workload(setting: Setting, target: Target, options: Options) -> Workload:
    source = Source(setting, target, replace(options, device=str(setting.device), dtype=setting.dtype_name))
    subject, accepted = source.prepared.subject, source.prepared.subject.lengths
    steps: dict[Mode, Callable[[int], Step]] = {"forward": source.forward, "backward": source.backward}
    if subject.cache and subject.kind != "position":
        steps |= {"prefill": source.prefill, "decode": source.decode}
    most = LONGEST if accepted.most == source.sizes.length else accepted.most
    return Workload(source.describe(), steps, range(accepted.least, most + 1, accepted.step))


class Source:
    """The target, built again with a longer context when a length needs one. Some keep a mask of its square."""

    def __init__(self, setting: Setting, target: Target, options: Options) -> None:
        self.setting, self.target, self.options = setting, target, options
        self.sizes = CUDA_SIZES if setting.cuda else CPU_SIZES
        self.prepared = prepare(target, options, sizes=self.sizes)

    def describe(self) -> str:
        subject = self.prepared.subject
        inputs = subject.draw(self._case(subject, subject.probe.length))
        axes = ("heads", "head width") if subject.headed else ("width",)
        words = [f"batch {inputs.batch}", *(f"{axis} {n}" for axis, n in zip(axes, inputs.x.shape[2:], strict=False))]
        words += ["causal"] * bool(subject.profile.value("causal")) + ["a second sequence"] * inputs.cross
        return f"{self.prepared.built.text}, with {', '.join(words)}"

    def forward(self, length: int) -> Step:
        subject, inputs = self._at(length)
        pending = Pending(lambda: subject.prepare(inputs))
        return replace(inference(pending.call, _reads(subject, inputs)), rewind=pending.renew)

    def backward(self, length: int) -> Step:
        subject, inputs = self._at(length)
        pending = Pending(lambda: subject.prepare(inputs))
        trained = [*inputs.tensors().values(), *(w for w in weights(subject.obj).values() if w.requires_grad)]
        return replace(training(pending.output, trained), rewind=pending.renew)

    def prefill(self, length: int) -> Step:
        subject, inputs = self._at(length, cached=True)
        pending = Pending(lambda: _next_call(Decoder(subject.fresh(), inputs), length))
        return replace(inference(pending.call, _reads(subject, inputs)), rewind=pending.renew)

    def decode(self, length: int) -> Step:
        """The last token's step, each time on a copy of the cache that holds the others."""
        subject, inputs = self._at(length, cached=True, memory=DECODING_MEMORY)
        decoder = Decoder(subject.fresh(), inputs)
        if length > 1:
            decoder.call(length - 1)
        pending = Pending(lambda: _next_call(_copied(decoder), length))
        reads = [*weights(subject.obj).values(), *float_tensors(decoder.state)]
        return replace(inference(pending.call, reads), rewind=pending.renew)

    def _at(self, length: int, cached: bool = False, memory: int = 0) -> tuple[Subject, Inputs]:
        context = max(length, CPU_SIZES.length)
        sized = self.prepared.subject.facts.get("length") == self.sizes.length or self.prepared.subject.cache
        if sized and context != self.sizes.length:
            sizes = replace(self.sizes, length=context)
            self.sizes, self.prepared = sizes, prepare(self.target, self.options, sizes=sizes)
        subject = self.prepared.subject
        if length > subject.lengths.most:
            raise Ended("maximum length", f"the maximum length is {subject.lengths.most}")
        if length not in subject.lengths:
            raise Ended("error", f"length {length} is not accepted; the nearest is {subject.lengths.nearest(length)}")
        inputs = subject.draw(self._case(subject, length, memory))
        if (cached or subject.profile.value("causal")) and routes(subject):
            inputs = made_causal(subject, inputs, routes(subject)[0])
        return subject, inputs

    def _case(self, subject: Subject, length: int, memory: int = 0) -> Case:
        return subject.fit(Case(length=length, memory=memory, heads=head_count(self.setting), width=HEAD_WIDTH))


class Pending:
    """The next call. It gets new arguments each time, since a target may write to them."""

    def __init__(self, make: Callable[[], Call]) -> None:
        self._make = make

    def renew(self) -> None:
        self._call = self._make()
        obj, convention = self._call.subject.obj, self._call.subject.convention
        self._function = getattr(obj, convention.method) if convention.method else obj
        self._args, self._kwargs = convention.split(self._call.arguments)

    def call(self) -> Any:
        return self._function(*self._args, **self._kwargs)

    def output(self) -> Tensor:
        return replace(self._call, raw=self.call()).out


def _reads(subject: Subject, inputs: Inputs) -> list[Tensor]:
    return [*inputs.tensors().values(), *weights(subject.obj).values()]


def _next_call(decoder: Decoder, stop: int) -> Call:
    step = decoder.inputs.span(0 if decoder.protocol.whole_prefix else decoder.position, stop)
    return decoder.subject.prepare(replace(step, extra={**step.extra, **decoder.protocol.flags, **decoder.state}))


def _copied(decoder: Decoder) -> Decoder:
    """The target and its cache are copied as one, since either may refer to the other. Weights are shared."""
    obj, state = duplicate(SimpleNamespace(both=[decoder.subject.obj, decoder.state])).both
    twin = copy(decoder)
    twin.subject, twin.state = replace(decoder.subject, obj=obj), state
    return twin
