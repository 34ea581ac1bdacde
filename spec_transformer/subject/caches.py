"""Cache protocols, and decoding through any of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .convention import OMIT, Output, Supplier
from .coverage import covered
from .inputs import Inputs
from .nested import float_tensors, items
from .refusals import refusals
from .subject import Call, Subject


@dataclass(frozen=True)
class Protocol:
    """How a target carries the past from one call to the next."""

    description: str
    parameters: tuple[str, ...] = ()  # the arguments that hold the cache
    new: Callable[[Any, int], Any] = lambda obj, batch: OMIT  # the empty cache, given the target and the batch size
    returned: tuple[Any, ...] = ()  # where in the result the next cache lies; nowhere if it is filled in place
    flags: Mapping[str, Any] = field(default_factory=dict)
    reset: Callable[[Any, int], Any] | None = None  # empties a cache that the target keeps
    whole_prefix: bool = False  # each step is given all tokens so far
    suppliers: Mapping[str, Supplier] = field(default_factory=dict)  # positions and tables for the steps
    single_steps: bool = False  # the target states that it decodes one token at a time
    reusable: bool = True  # whether one target can start a second sequence


class Decoder:
    """One sequence, fed step by step."""

    def __init__(self, subject: Subject, inputs: Inputs) -> None:
        assert subject.cache is not None
        self.protocol = subject.cache
        self.subject = subject.supplying(self.protocol.suppliers)
        self.inputs = inputs
        self.position = 0
        with refusals(), covered():
            if self.protocol.reset:
                self.protocol.reset(subject.obj, inputs.batch)
            self.state = {name: self.protocol.new(subject.obj, inputs.batch) for name in self.protocol.parameters}

    def prepare(self, stop: int) -> Call:
        """The call that feeds the positions up to `stop`, not yet made."""
        step = self.inputs.span(0 if self.protocol.whole_prefix else self.position, stop)
        return self.subject.prepare(replace(step, extra={**step.extra, **self.protocol.flags, **self.state}))

    def call(self, stop: int) -> Call:
        """Make that call, and keep the cache that it leaves."""
        call = self.subject.make(self.prepare(stop))
        if self.protocol.returned:
            with refusals():
                cache = [items(call.raw)[key] for key in self.protocol.returned]
            if len(cache) > len(self.state):  # keys and values come back apart, and go in as a pair
                cache = [tuple(cache)]
            self.state = dict(zip(self.protocol.parameters, cache, strict=True))
        self.position = stop
        return call

    def step(self, stop: int) -> Tensor:
        """The output for the new positions, or for the last of them if the target returns no more."""
        start = self.position
        call = self.call(stop)
        read = self.subject.convention.read
        if call.seen is None and read(call.raw, call.inputs) is None:
            if self.protocol.whole_prefix:
                call.inputs = self.inputs.span(start, stop)
            elif self.subject.stream.tokens and isinstance(read, Output):
                last = Output(read.index)(call.raw, call.inputs)
                widths = [tensor.shape[-1:] for tensor in float_tensors(call.raw)]
                one_position = last is not None and last.shape[-1:] in widths
                call.seen = last if one_position else None
        return call.out[:, start - stop :].detach().clone()


def decode(subject: Subject, inputs: Inputs, stops: list[int]) -> Tensor:
    """The outputs of a prefill up to the first stop, and of a step up to each other."""
    decoder = Decoder(subject, inputs)
    return torch.cat([decoder.step(stop) for stop in stops], dim=1)
