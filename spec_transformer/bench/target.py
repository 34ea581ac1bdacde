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
from ..subject.copies import duplicate
from ..subject.inputs import Inputs
from ..subject.modules import weights
from ..subject.nested import float_tensors
from ..subject.routes import made_causal, routes
from ..subject.subject import Call, Subject
from .device import Setting
from .kernels import WINDOW
from .protocol import Ended
from .standard import HEAD_WIDTH, head_count
from .workload import Step, Workload, inference, training

LEAST_CONTEXT = 4096  # a class is built with at least this maximum length
# Narrow enough for attention to dominate within the budget.
CPU_SIZES = Sizes(width=128, heads=4, kv_heads=2, ff=512, vocab=256, length=LEAST_CONTEXT, window=WINDOW, dropout=0.0)
CUDA_SIZES = replace(CPU_SIZES, width=1024, heads=16, kv_heads=4, ff=4096)
DECODING_MEMORY = 128  # the length of the second sequence while decoding; in other modes it is as long as the first


def target_workload(setting: Setting, target: Target, options: Options) -> Workload:
    options = replace(options, device=str(setting.device), dtype=setting.dtype_name)
    maker = StepMaker(setting, target, options)
    steps: dict[Mode, Callable[[int], Step]] = {"forward": maker.forward, "backward": maker.backward}
    if maker.subject.cache and maker.subject.kind != "position":
        steps |= {"prefill": maker.prefill, "decode": maker.decode}
    accepted = maker.subject.lengths
    most = LONGEST if accepted.most == LEAST_CONTEXT else accepted.most  # a maximum that we chose can be raised
    return Workload(maker.describe(), steps, range(accepted.least, most + 1, accepted.step))


class StepMaker:
    """Makes a target's step in each mode, at any length."""

    def __init__(self, setting: Setting, target: Target, options: Options) -> None:
        self.setting = setting
        self.target = target
        self.options = options
        self.sizes = CUDA_SIZES if setting.cuda else CPU_SIZES
        self.prepared = prepare(target, options, sizes=self.sizes)

    @property
    def subject(self) -> Subject:
        return self.prepared.subject

    def describe(self) -> str:
        """How the target is built and called."""
        inputs = self._draw(self.subject.probe.length)
        axes = ("heads", "head width") if self.subject.headed else ("width",)
        words = [f"batch {inputs.batch}"]
        words += [f"{axis} {size}" for axis, size in zip(axes, inputs.x.shape[2:], strict=False)]  # tokens have none
        if self.subject.profile.value("causal"):
            words.append("causal")
        elif routes(self.subject):
            words.append("not causal")
        if inputs.cross:
            words.append("a second sequence")
        return f"{self.prepared.built.text}, with {', '.join(words)}"

    def forward(self, length: int) -> Step:
        subject, inputs = self._at(length)
        next_call = NextCall(lambda: subject.prepare(inputs))
        return replace(inference(next_call.run, _reads(subject, inputs)), rewind=next_call.renew)

    def backward(self, length: int) -> Step:
        subject, inputs = self._at(length)
        next_call = NextCall(lambda: subject.prepare(inputs))
        trained = [weight for weight in weights(subject.obj).values() if weight.requires_grad]
        return replace(training(next_call.output, [*inputs.tensors().values(), *trained]), rewind=next_call.renew)

    def prefill(self, length: int) -> Step:
        """The whole sequence in one step, each time into an empty cache."""
        subject, inputs = self._at(length, cached=True)
        next_call = NextCall(lambda: Decoder(subject.fresh(), inputs).prepare(length))
        return replace(inference(next_call.run, _reads(subject, inputs)), rewind=next_call.renew)

    def decode(self, length: int) -> Step:
        """The last token's step, each time on a copy of the cache that holds the others."""
        subject, inputs = self._at(length, cached=True, memory=DECODING_MEMORY)
        decoder = Decoder(subject.fresh(), inputs)
        if length > 1:
            decoder.call(length - 1)
        next_call = NextCall(lambda: _copied(decoder).prepare(length))
        reads = [*weights(subject.obj).values(), *float_tensors(decoder.state)]
        return replace(inference(next_call.run, reads), rewind=next_call.renew)

    def _at(self, length: int, cached: bool = False, memory: int = 0) -> tuple[Subject, Inputs]:
        """The target with room for this length, and inputs of that length."""
        self._resize(max(length, LEAST_CONTEXT))
        subject = self.subject
        if length > subject.lengths.most:
            raise Ended("maximum length", f"the maximum length is {subject.lengths.most}")
        if length not in subject.lengths:
            raise Ended("error", f"length {length} is not accepted; the nearest is {subject.lengths.nearest(length)}")
        inputs = self._draw(length, memory)
        if (cached or subject.profile.value("causal")) and routes(subject):
            inputs = made_causal(subject, inputs, routes(subject)[0])
        return subject, inputs

    def _resize(self, context: int) -> None:
        """Build the target again for this context, and for no longer one: some keep a mask of its square."""
        depends_on_context = self.subject.facts.get("length") == self.sizes.length or self.subject.cache
        if depends_on_context and context != self.sizes.length:
            sizes = replace(self.sizes, length=context)
            self.prepared = prepare(self.target, self.options, sizes=sizes)
            self.sizes = sizes

    def _draw(self, length: int, memory: int = 0) -> Inputs:
        case = Case(length=length, memory=memory, heads=head_count(self.setting), width=HEAD_WIDTH)
        return self.subject.draw(self.subject.fit(case))


class NextCall:
    """A call whose arguments are made anew before each run, since a target may write to them."""

    def __init__(self, make: Callable[[], Call]) -> None:
        self._make = make

    def renew(self) -> None:
        self._call = self._make()
        self._bound = self._call.bound()

    def run(self) -> Any:
        return self._bound()

    def output(self) -> Tensor:
        """Run, and pick the output from whatever the target returns."""
        return replace(self._call, raw=self.run()).out


def _reads(subject: Subject, inputs: Inputs) -> list[Tensor]:
    return [*inputs.tensors().values(), *weights(subject.obj).values()]


def _copied(decoder: Decoder) -> Decoder:
    """The target and its cache are copied as one, since either may refer to the other. Weights are shared."""
    obj, state = duplicate(SimpleNamespace(both=[decoder.subject.obj, decoder.state])).both
    twin = copy(decoder)
    twin.subject = replace(decoder.subject, obj=obj)
    twin.state = state
    return twin
